//! Hooks in DataFusion's SQL planner: operators and fields become calls, and literals get their types.

use arrow::datatypes::{DataType, Field};
use chrono_tz::Tz;
use datafusion::common::{Column, DFSchema, Result, ScalarValue, TableReference};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawScalarExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use rillway_sql::ast::BinaryOperator;

use super::unbound::Unbound;
use super::{bind_expr, evaluate_constant};

/// Functions whose arguments after the first must be known when the call is typed.
const TAKES_CONSTANTS: [&str; 9] = [
    "from_json",
    "to_json",
    "from_csv",
    "to_csv",
    "round",
    "bround",
    "floor",
    "ceil",
    "ceiling",
];

#[derive(Debug)]
pub struct SparkPlanner {
    pub timezone: Tz,
}

impl SparkPlanner {
    fn call(&self, name: &'static str, args: Vec<Expr>) -> Expr {
        Unbound::udf(name, self.timezone).call(args)
    }

    /// A literal in place of a constant, since only literals can decide a type.
    fn folded(&self, expr: Expr) -> Expr {
        let bound = bind_expr(expr.clone(), &DFSchema::empty(), self.timezone);
        bound
            .ok()
            .and_then(|bound| evaluate_constant(&bound))
            .map_or(expr, lit)
    }

    /// DataFusion refuses to compare a string with a boolean, before a cast could be added.
    fn text_as_boolean(&self, mut test: RawBinaryExpr, schema: &DFSchema) -> RawBinaryExpr {
        let text = match (test.left.get_type(schema), test.right.get_type(schema)) {
            (Ok(DataType::Utf8), Ok(DataType::Boolean)) => &mut test.left,
            (Ok(DataType::Boolean), Ok(DataType::Utf8)) => &mut test.right,
            _ => return test,
        };
        *text = self.call("boolean", vec![std::mem::take(text)]);
        test
    }

    fn structure(&self, values: Vec<Expr>) -> Expr {
        let named = values.into_iter().enumerate().flat_map(|(at, value)| {
            [
                lit(field_name(&value).unwrap_or_else(|| format!("col{}", at + 1))),
                value.unalias(),
            ]
        });
        self.call("named_struct", named.collect())
    }
}

/// The name that a value lends to the field that holds it.
fn field_name(value: &Expr) -> Option<String> {
    match value {
        // DataFusion gives `count(*)` an alias of its own.
        Expr::Alias(alias) if !alias.name.starts_with("count(") => Some(alias.name.clone()),
        Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => Some(column.name.clone()),
        Expr::LambdaVariable(variable) => Some(variable.name.clone()),
        Expr::ScalarFunction(call) if matches!(call.name(), "get_field" | "__field") => call
            .args
            .last()?
            .as_literal()?
            .try_as_str()?
            .map(str::to_owned),
        _ => None,
    }
}

impl ExprPlanner for SparkPlanner {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let name = match expr.op {
            BinaryOperator::Eq | BinaryOperator::NotEq => {
                return Ok(PlannerResult::Original(self.text_as_boolean(expr, schema)));
            }
            BinaryOperator::Plus => "__add",
            BinaryOperator::Minus => "__subtract",
            BinaryOperator::Multiply => "__multiply",
            BinaryOperator::Divide => "__divide",
            BinaryOperator::Modulo => "mod",
            BinaryOperator::MyIntegerDivide => "div",
            BinaryOperator::StringConcat => "concat",
            BinaryOperator::BitwiseAnd => "__and",
            BinaryOperator::BitwiseOr => "__or",
            BinaryOperator::BitwiseXor => "__xor",
            BinaryOperator::PGBitwiseShiftLeft => "shiftleft",
            BinaryOperator::PGBitwiseShiftRight => "shiftright",
            _ => return Ok(PlannerResult::Original(expr)),
        };
        Ok(PlannerResult::Planned(
            self.call(name, vec![expr.left, expr.right]),
        ))
    }

    fn plan_struct_literal(
        &self,
        args: Vec<Expr>,
        named: bool,
    ) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(PlannerResult::Planned(if named {
            self.call("named_struct", args)
        } else {
            self.structure(args)
        }))
    }

    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let column = Expr::Column(Column::from((qualifier, field)));
        let access = names.iter().fold(column, |value, name| {
            self.call("__field", vec![value, lit(name)])
        });
        let schema = DFSchema::new_with_metadata(
            vec![(qualifier.cloned(), field.clone().into())],
            std::collections::HashMap::new(),
        )?;
        // The planner hides an error from this hook, so a wrong name is left to fail when it is typed.
        Ok(PlannerResult::Planned(
            bind_expr(access.clone(), &schema, self.timezone).unwrap_or(access),
        ))
    }

    fn plan_scalar(
        &self,
        mut call: RawScalarExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        let Some(name) = Unbound::of(&call.func).map(|function| function.name) else {
            return Ok(PlannerResult::Original(call));
        };
        Ok(PlannerResult::Planned(match (name, &mut call.args[..]) {
            ("__number" | "__interval", _) => {
                bind_expr(self.call(name, call.args), schema, self.timezone)?
            }
            ("__cast", [_, Expr::Literal(ScalarValue::Utf8(Some(to)), _)])
                if to.ends_with("INT") =>
            {
                self.call(name, call.args)
            }
            ("__cast" | "__negate", [Expr::Literal(..), ..]) => {
                self.folded(self.call(name, call.args))
            }
            ("__named", [value, Expr::Literal(ScalarValue::Utf8(Some(alias)), _)]) => {
                std::mem::take(value).alias(&*alias)
            }
            ("struct", _) => self.structure(call.args),
            ("arrays_zip", arrays) => {
                let names = arrays
                    .iter()
                    .enumerate()
                    .map(|(at, array)| lit(field_name(array).unwrap_or(at.to_string())));
                self.call("__zip", names.chain(arrays.iter().cloned()).collect())
            }
            (_, [_, constants @ ..]) if TAKES_CONSTANTS.contains(&name) => {
                constants
                    .iter_mut()
                    .for_each(|arg| *arg = self.folded(std::mem::take(arg)));
                self.call(name, call.args)
            }
            _ => return Ok(PlannerResult::Original(call)),
        }))
    }
}
