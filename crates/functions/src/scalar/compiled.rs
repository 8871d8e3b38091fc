//! An argument that is compiled before use: a pattern, a path or a zone.

use std::sync::Mutex;

use datafusion::common::{DataFusionError, Result};

use crate::bind::{Args, Call, Texts};

type Compile<T> = fn(&str) -> Result<T, String>;

/// A constant is compiled once, when the query is planned.
pub struct Compiled<T> {
    at: usize,
    constant: Option<T>,
    /// Copies of the constant that no batch is using.
    spares: Mutex<Vec<T>>,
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
            spares: Mutex::default(),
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
        self.compile(row).map(|compiled| &*compiled)
    }

    /// For what changes as it is used. The batch has a copy of a constant to itself.
    #[inline]
    pub fn get_mut(&mut self, row: usize) -> Result<&mut T>
    where
        T: Clone,
    {
        let argument = self.argument;
        let Some(constant) = &argument.constant else {
            return self.compile(row);
        };
        let (_, copy) = self.last.get_or_insert_with(|| {
            let spare = argument.spares.lock().ok().and_then(|mut all| all.pop());
            (row, spare.unwrap_or_else(|| constant.clone()))
        });
        Ok(copy)
    }

    fn compile(&mut self, row: usize) -> Result<&mut T> {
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
        Ok(&mut self.last.insert(current).1)
    }
}

impl<T> Drop for CompiledRows<'_, T> {
    fn drop(&mut self) {
        if self.argument.constant.is_some()
            && let Some((_, copy)) = self.last.take()
            && let Ok(mut spares) = self.argument.spares.lock()
        {
            spares.push(copy);
        }
    }
}
