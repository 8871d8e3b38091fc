//! Protobuf's types as SQL's, and the other way.

use arrow::datatypes::{DataType, Field, Fields};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::Schema;
use super::known::Known;
use crate::Malformed;
use crate::binary::columns::{Walk, check_name, map_of, sql_name};

/// The key and the value of a map field.
pub fn entry_fields(field: &FieldDescriptor) -> Option<(FieldDescriptor, FieldDescriptor)> {
    let kind = field.kind();
    let entry = kind.as_message().filter(|_| field.is_map())?;
    entry.get_field(1).zip(entry.get_field(2))
}

pub fn describe(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) => format!("the message {}", message.full_name()),
        Kind::Enum(symbols) => format!("the enum {}", symbols.full_name()),
        scalar => format!("the type {scalar:?}"),
    }
}

pub fn describe_field(field: &FieldDescriptor) -> String {
    match field {
        _ if field.is_map() => "a map".into(),
        _ if field.is_list() => "a repeated field".into(),
        _ => describe(&field.kind()),
    }
}

pub fn columns(message: &MessageDescriptor) -> Result<Fields, String> {
    match message_type(message, &mut Walk::default())? {
        DataType::Struct(fields) => Ok(fields),
        _ => Err(format!("{} has no fields", message.full_name())),
    }
}

fn message_type(message: &MessageDescriptor, walk: &mut Walk) -> Result<DataType, String> {
    walk.record(message.full_name(), |walk| {
        let column = |field: FieldDescriptor| {
            walk.count_field()?;
            let data_type = match entry_fields(&field) {
                Some((_, value)) => map_of(data_type(&value.kind(), walk)?),
                None if field.is_list() => {
                    DataType::new_list(data_type(&field.kind(), walk)?, true)
                }
                None => data_type(&field.kind(), walk)?,
            };
            Ok(Field::new(field.name(), data_type, true))
        };
        let declared = message.descriptor_proto().field.iter();
        let fields = declared.filter_map(|field| message.get_field_by_name(field.name()));
        fields.map(column).collect()
    })
}

fn data_type(kind: &Kind, walk: &mut Walk) -> Result<DataType, String> {
    Ok(match kind {
        Kind::Double => DataType::Float64,
        Kind::Float => DataType::Float32,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => DataType::Int32,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => {
            DataType::Int64
        }
        Kind::Uint64 | Kind::Fixed64 => DataType::Decimal128(20, 0),
        Kind::Bool => DataType::Boolean,
        Kind::String | Kind::Enum(_) => DataType::Utf8,
        Kind::Bytes => DataType::Binary,
        Kind::Message(message) => match Known::of(message) {
            Some(known) => known.data_type().or_else(|kind| data_type(kind, walk))?,
            None => message_type(message, walk)?,
        },
    })
}

/// The source of a schema for `columns`. Fields that `previous` has keep their numbers.
pub fn derive(columns: &Fields, previous: Option<&Schema>) -> Result<String, Malformed> {
    let previous = previous.and_then(|schema| schema.message().ok());
    let message = derive_message("Row", columns, previous, 0)?;
    let mut source = String::from("syntax = \"proto3\";\npackage rillway;\n\n");
    for (name, file) in [("Timestamp", "timestamp"), ("Duration", "duration")] {
        if message.contains(&format!("google.protobuf.{name}")) {
            source += &format!("import \"google/protobuf/{file}.proto\";\n");
        }
    }
    Ok(source + &message)
}

fn derive_message(
    name: &str,
    fields: &Fields,
    previous: Option<MessageDescriptor>,
    depth: usize,
) -> Result<String, Malformed> {
    let indent = "  ".repeat(depth);
    // A number is never used again, since old records may have it.
    let mut retired: Vec<u32> = Vec::new();
    if let Some(previous) = &previous {
        retired.extend(previous.fields().map(|field| field.number()));
        retired.extend(
            previous
                .reserved_ranges()
                .map(|range| range.end.saturating_sub(1)),
        );
    }
    let mut next = retired.iter().max().map_or(1, |last| last + 1)..;
    let (mut body, mut nested) = (String::new(), String::new());
    for field in fields {
        let name = field.name();
        check_name(name)?;
        let mut old = previous.iter().flat_map(MessageDescriptor::fields);
        let old = old.find(|old| old.name().eq_ignore_ascii_case(name));
        let number = old
            .as_ref()
            .map(FieldDescriptor::number)
            .or_else(|| next.next());
        retired.retain(|&retired| Some(retired) != number);
        let number = number.unwrap_or_default();
        let mut type_name = |data_type: &DataType| match data_type {
            DataType::Struct(fields) => {
                let old = old
                    .as_ref()
                    .map(|old| entry_fields(old).map_or(old.kind(), |e| e.1.kind()));
                let old = old.and_then(|kind| kind.as_message().cloned());
                nested += &derive_message(&format!("Struct{number}"), fields, old, depth + 1)?;
                Ok(format!("Struct{number}"))
            }
            scalar => scalar_name(scalar).map(str::to_owned),
        };
        let declaration = match field.data_type() {
            DataType::List(item) => {
                type_name(item.data_type()).map(|item| format!("repeated {item}"))
            }
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                type_name(pair[1].data_type()).map(|value| format!("map<string, {value}>"))
            }
            single => type_name(single).map(|single| format!("optional {single}")),
        };
        let declaration = declaration.map_err(|fault| fault.within(name))?;
        body += &format!("{indent}  {declaration} {name} = {number};\n");
    }
    for number in retired {
        body += &format!("{indent}  reserved {number};\n");
    }
    Ok(format!(
        "{indent}message {name} {{\n{body}{nested}{indent}}}\n"
    ))
}

fn scalar_name(data_type: &DataType) -> Result<&'static str, Malformed> {
    Ok(match data_type {
        DataType::Boolean => "bool",
        DataType::Int8 | DataType::Int16 | DataType::Int32 => "int32",
        DataType::Int64 => "int64",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Binary => "bytes",
        DataType::Timestamp(_, Some(_)) => "google.protobuf.Timestamp",
        DataType::Duration(_) => "google.protobuf.Duration",
        DataType::Utf8 | DataType::Decimal128(..) | DataType::Date32 | DataType::Timestamp(..) => {
            "string"
        }
        DataType::List(_) | DataType::Map(..) => {
            let cause = "Protobuf has no collection of collections; put the inner one in a STRUCT";
            return Err(Malformed::record(cause));
        }
        other => {
            let cause = format!("Protobuf has no type for {}", sql_name(other));
            return Err(Malformed::record(cause));
        }
    })
}
