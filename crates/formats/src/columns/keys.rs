//! Matches an object's keys to a struct's fields.

use std::collections::HashMap;

use arrow::datatypes::Fields;

/// Objects with more keys than this are probably maps, whose order predicts nothing.
const MAX_PREDICTED: usize = 1024;

pub struct Keys {
    exact: HashMap<String, usize>,
    /// Empty if case matters.
    lowercase: HashMap<String, usize>,
    /// The key that was last seen in each place, which the next object probably repeats.
    predicted: Vec<(String, Option<usize>)>,
    folded: String,
}

impl Keys {
    pub fn new(fields: &Fields, ignore_case: bool) -> Self {
        let names = || fields.iter().map(|field| field.name()).zip(0..);
        Self {
            exact: names().map(|(name, index)| (name.clone(), index)).collect(),
            lowercase: names()
                .filter(|_| ignore_case)
                .map(|(name, index)| (lowercase(name).collect(), index))
                .collect(),
            predicted: Vec::new(),
            folded: String::new(),
        }
    }

    /// The field for `key`, which is number `place` in its object.
    #[inline]
    pub fn field(&mut self, place: usize, key: &str) -> Option<usize> {
        match self.predicted.get(place) {
            Some((predicted, field)) if predicted == key => *field,
            _ => self.look_up(place, key),
        }
    }

    fn look_up(&mut self, place: usize, key: &str) -> Option<usize> {
        let field = self.exact.get(key).copied().or_else(|| {
            self.folded.clear();
            self.folded.extend(lowercase(key));
            self.lowercase.get(&self.folded).copied()
        });
        if let Some(predicted) = self.predicted.get_mut(place) {
            key.clone_into(&mut predicted.0);
            predicted.1 = field;
        } else if place < MAX_PREDICTED {
            self.predicted.push((key.to_owned(), field));
        }
        field
    }
}

fn lowercase(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}
