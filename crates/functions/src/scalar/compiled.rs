//! An argument that is compiled before use: a pattern, a path or a zone.

use datafusion::common::{DataFusionError, Result};

use crate::bind::{Args, Call, Texts};

type Compile<T> = fn(&str) -> Result<T, String>;

/// A constant is compiled once, when the query is planned.
pub struct Compiled<T> {
    at: usize,
    constant: Option<T>,
    compile: Compile<T>,
}

impl<T> Compiled<T> {
    pub fn new(call: &Call, at: usize, compile: Compile<T>) -> Result<Self> {
        let constant = call
            .constant_text(at)
            .map(|text| compile(&text))
            .transpose();
        Ok(Compiled {
            at,
            constant: constant.map_err(DataFusionError::Plan)?,
            compile,
        })
    }

    pub fn rows<'a>(&'a self, args: &'a Args) -> CompiledRows<'a, T> {
        CompiledRows {
            argument: self,
            texts: args.text(self.at),
            last: None,
        }
    }
}

/// Anything but a constant is compiled whenever it differs from the row before.
pub struct CompiledRows<'a, T> {
    argument: &'a Compiled<T>,
    texts: Texts<'a>,
    last: Option<(usize, T)>,
}

impl<T> CompiledRows<'_, T> {
    #[inline]
    pub fn get(&mut self, row: usize) -> Result<&T> {
        if let Some(constant) = &self.argument.constant {
            return Ok(constant);
        }
        let current = match self
            .last
            .take()
            .filter(|(last, _)| self.texts[*last] == self.texts[row])
        {
            Some(same) => same,
            None => (
                row,
                (self.argument.compile)(&self.texts[row]).map_err(DataFusionError::Execution)?,
            ),
        };
        Ok(&self.last.insert(current).1)
    }
}
