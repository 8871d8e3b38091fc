//! Ties the names in a lambda's body to its parameters.

use std::ops::ControlFlow;

use rillway_sql::ast::{Expr, Ident, LambdaFunction, OneOrManyWithParens, visit_expressions_mut};

use super::build::{call, text};

/// Gives each parameter one spelling, and reads `x.a` as a field of the parameter `x`.
pub fn bind_parameters(lambda: &mut LambdaFunction) {
    let parameters = match &mut lambda.params {
        OneOrManyWithParens::One(only) => std::slice::from_mut(only),
        OneOrManyWithParens::Many(all) => all,
    };
    for parameter in parameters.iter_mut() {
        parameter.name.value = parameter.name.value.to_lowercase();
    }
    let parameter = |ident: &Ident| {
        let found = parameters
            .iter()
            .find(|parameter| parameter.name.value == ident.value.to_lowercase())?;
        Some(Expr::Identifier(found.name.clone()))
    };
    let _ = visit_expressions_mut(&mut lambda.body, |expr| {
        let names = match &*expr {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(names) => names,
            _ => &[],
        };
        if let Some(value) = names.first().and_then(parameter) {
            *expr = names[1..].iter().fold(value, |value, field| {
                call("__field", [value, text(&field.value)])
            });
        }
        // The body's own subscripts are lowered later, and must not take `x.a[0]` for a column.
        if let Expr::CompoundFieldAccess { root, .. } = expr
            && matches!(root.as_ref(), Expr::Identifier(name) if parameter(name).is_some())
        {
            **root = Expr::Nested(root.clone());
        }
        ControlFlow::<()>::Continue(())
    });
}
