//! What names a document: its partition key and its id.

use azure_data_cosmos::PartitionKey;
use azure_data_cosmos::models::PartitionKeyValue;
use serde_json::{Value, json};

/// The levels of a container's partition key, each a path of property names.
#[derive(Clone)]
pub struct KeyPaths(Vec<Vec<String>>);

impl KeyPaths {
    pub fn new(paths: &[impl AsRef<str>]) -> Self {
        let names = |path: &str| {
            let names = path.split('/').skip(1);
            names.map(|name| name.trim_matches('"').into()).collect()
        };
        Self(paths.iter().map(|path| names(path.as_ref())).collect())
    }

    fn values<'a>(&self, document: &'a Value) -> impl Iterator<Item = Option<&'a Value>> {
        let follow = move |path: &Vec<String>| path.iter().try_fold(document, Value::get);
        self.0.iter().map(follow)
    }

    /// Text that only versions of the same document share.
    pub fn identity(&self, document: &Value) -> String {
        // The service compares numbers as doubles, and writes a missing value as `{}`.
        let levels = self.values(document).map(|value| match value {
            Some(Value::Number(number)) => json!(number.as_f64()),
            Some(other) => other.clone(),
            None => json!({}),
        });
        Value::from_iter(levels.chain([document["id"].clone()])).to_string()
    }

    pub fn partition_key(&self, document: &Value) -> Result<PartitionKey, String> {
        let levels = self.values(document).map(|value| match value {
            None => Some(PartitionKeyValue::UNDEFINED),
            Some(Value::Null) => Some(PartitionKeyValue::NULL),
            Some(Value::Bool(value)) => Some((*value).into()),
            Some(Value::String(text)) => Some(text.into()),
            Some(Value::Number(number)) => number.as_f64()?.try_into().ok(),
            Some(Value::Array(_) | Value::Object(_)) => None,
        });
        let levels: Option<Vec<_>> = levels.collect();
        let key = levels.and_then(|levels| levels.try_into().ok());
        key.ok_or_else(|| "its partition key must be a string, a number or a boolean".into())
    }

    /// A document with only the key that the feed gives for a deletion.
    pub fn deleted(&self, id: Option<&str>, key: Option<&Value>) -> Value {
        let mut document = json!({});
        for (level, path) in self.0.iter().enumerate() {
            // The service has written the key both as a list of levels and by property name.
            let value = match key {
                Some(Value::Array(levels)) => levels.get(level),
                Some(named @ Value::Object(_)) => (path.iter().try_fold(named, Value::get))
                    .or_else(|| named.get(path.join("/")))
                    .or_else(|| named.get(path.last()?)),
                only => only,
            };
            if let Some(value) = value {
                *path.iter().fold(&mut document, |inner, name| {
                    if !inner.is_object() {
                        *inner = json!({});
                    }
                    &mut inner[name]
                }) = value.clone();
            }
        }
        document["id"] = id.into();
        document
    }
}

#[test]
fn a_deletion_has_the_identity_of_its_document() {
    let paths = KeyPaths::new(&["/shop/city", "/floor"]);
    let document = json!({"id": "a", "shop": {"city": "Oslo", "open": true}, "floor": 2});
    for key in [json!(["Oslo", 2.0]), json!({"city": "Oslo", "floor": 2})] {
        let deleted = paths.deleted(Some("a"), Some(&key));
        assert_eq!(paths.identity(&deleted), paths.identity(&document));
    }
    let elsewhere = paths.deleted(Some("a"), Some(&json!(["Oslo", 3])));
    assert_ne!(paths.identity(&elsewhere), paths.identity(&document));
}
