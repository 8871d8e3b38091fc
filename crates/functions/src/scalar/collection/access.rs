//! Building structs, and reading fields, elements and entries.

use arrow::array::make_comparator;
use datafusion::functions::core::{get_field, named_struct};
use rillway_sql::nearest;

use super::lists::{as_list, assemble, items, select, structure};
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function("__field(value, name)", "", field),
    // A struct of the values, which is NULL if any of them is.
    function("__whole_row(value, ...)", "", |c| {
        let returns = struct_of(
            c.types
                .iter()
                .enumerate()
                .map(|(at, kind)| (at.to_string(), kind.clone())),
        );
        c.named("whole_row")
            .returning(returns, |a| structure(&a.returns, a.arrays()?, a.nulls()))
    }),
    function("__item(collection, key)", "", |c| match c.types[0] {
        DataType::Struct(_) => field(c),
        DataType::Map(..) => lookup(c),
        _ => element(c.named("[]"), 0, false),
    }),
    function(
        "struct(value, ...)",
        "A struct whose fields are named after the columns, their `AS` names, or `col1`, `col2`, ….",
        |c| {
            let named = c
                .args
                .iter()
                .enumerate()
                .flat_map(|(at, value)| [lit(format!("col{}", at + 1)), value.clone()]);
            c.other("named_struct", named.collect())
        },
    ),
    function(
        "named_struct(name, value, ...)",
        "A struct with these fields.",
        |c| {
            if c.len() % 2 == 1 {
                refuse!("named_struct needs a value after each name");
            }
            let named = (0..c.len()).map(|at| {
                if at % 2 == 0 {
                    c.literal_text(at).map(lit)
                } else {
                    Ok(c.arg(at))
                }
            });
            Ok(named_struct().call(named.collect::<Result<_>>()?))
        },
    ),
    function(
        "element_at(collection, key)",
        "An array's element, from 1 or from the end if negative; or a map's value.",
        |c| element_at(c, false),
    ),
    function(
        "try_element_at(collection, key)",
        "The same, or NULL past the end of the array.",
        |c| element_at(c, true),
    ),
    function(
        "get(array, index)",
        "`array[index]`, from 0, but NULL outside the array.",
        |c| element(c, 0, true),
    ),
    function(
        "size|cardinality|array_size(collection)",
        "The number of elements or entries.",
        |c| {
            if !matches!(c.types[0], DataType::List(_) | DataType::Map(..)) {
                return c.mismatch(0, "an ARRAY or a MAP");
            }
            c.returning(INT, |a| {
                let list = as_list(&a.array(0)?);
                a.numbers(|row| Ok(Some(list.value_length(row))))
            })
        },
    ),
];

/// The field `name` of a struct, or of each struct in an array. Case is ignored.
fn field(c: Call) -> Result<Expr> {
    let name = c.literal_text(1)?;
    let (fields, in_array) = match &c.types[0] {
        DataType::Map(..) => return lookup(c),
        DataType::Struct(fields) => (fields, false),
        DataType::List(element) if let DataType::Struct(fields) = element.data_type() => {
            (fields, true)
        }
        other => refuse!(
            "cannot read the field {name} of a value of type {}",
            type_name(other)
        ),
    };
    let names = || fields.iter().map(|field| field.name().as_str());
    let exact = names().position(|known| known == name);
    let Some(at) =
        exact.or_else(|| names().position(|known| known.to_lowercase() == name.to_lowercase()))
    else {
        match nearest(&name, names()) {
            Some(near) => refuse!("the struct has no field {name}; did you mean {near}?"),
            None => refuse!(
                "the struct has no field {name}; it has {}",
                names().collect::<Vec<_>>().join(", ")
            ),
        }
    };
    if !in_array {
        return Ok(get_field().call(vec![c.arg(0), lit(fields[at].name())]));
    }
    let returns = array_of(fields[at].data_type().clone());
    c.named("fields").returning(returns, move |a| {
        let list = a.list(0)?;
        let (_, columns) = list.values().as_struct().flatten();
        assemble(
            &a.returns,
            list.offsets().clone(),
            columns[at].clone(),
            list.nulls().cloned(),
        )
    })
}

fn element_at(c: Call, lenient: bool) -> Result<Expr> {
    if matches!(c.types[0], DataType::Map(..)) {
        lookup(c)
    } else {
        element(c, 1, lenient)
    }
}

/// `first` is the index of the first element. Where that is 1, negative ones count from the end.
fn element(c: Call, first: i64, lenient: bool) -> Result<Expr> {
    let returns = c.element(0)?;
    c.coerce(1, &BIGINT)?.returning(returns, move |a| {
        let (list, indexes) = (a.list(0)?, a.values::<i64>(1));
        select(a, list.values(), |row| {
            let (items, index) = (items(&list, row), indexes[row]);
            let place = match (first, index) {
                (1, 0) => {
                    return Err(failure!(
                        "element_at counts from 1, so there is no element 0"
                    ));
                }
                (1, ..0) => items.len() as i64 + index,
                _ => index - first,
            };
            match usize::try_from(place)
                .ok()
                .and_then(|place| items.clone().nth(place))
            {
                None if !lenient => Err(failure!(
                    "index {index} is outside an array of {} elements; use {} to get NULL instead",
                    items.len(),
                    if first == 0 { "get" } else { "try_element_at" }
                )),
                found => Ok(found),
            }
        })
    })
}

fn lookup(c: Call) -> Result<Expr> {
    let (key, value) = c.entry(0)?;
    let key = c.common_type([&key, &c.types[1]])?;
    c.named("map_value")
        .taking(&[map_of(key.clone(), value.clone()), key])?
        .returning(value, |a| {
            let (list, (wanted, place)) = (as_list(&a.array(0)?), a.column(1));
            let pairs = list.values().as_struct();
            let compare = make_comparator(pairs.column(0), wanted, Default::default())?;
            select(a, pairs.column(1), |row| {
                Ok(items(&list, row).find(|&entry| compare(entry, place(row)).is_eq()))
            })
        })
}
