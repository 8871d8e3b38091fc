//! Whether a replaced query can go on from where the old one stopped.

use crate::StreamPlan;

impl StreamPlan {
    /// Stored state and positions map by the order of stateful operators and of scans. The error
    /// says which state would go.
    pub fn keeps_state_of(&self, old: &Self) -> Result<(), String> {
        let (tables, old_tables) = (self.tables(), old.tables());
        if tables != old_tables {
            return Err(format!(
                "it would read {} instead of {}, so its source positions would go",
                tables.join(", "),
                old_tables.join(", ")
            ));
        }
        if self.mode != old.mode {
            return Err(format!(
                "its mode would change from {} to {}, so all of its state would go",
                old.mode, self.mode
            ));
        }
        let (state, old_state) = (self.state(), old.state());
        for (index, (signature, description)) in old_state.iter().enumerate() {
            if state.get(index).is_none_or(|(kept, _)| kept != signature) {
                return Err(format!(
                    "the state of this operator would go: {description}"
                ));
            }
        }
        if let Some((_, description)) = state.get(old_state.len()) {
            return Err(format!(
                "this new operator has not seen the rows read so far: {description}"
            ));
        }
        let (steps, old_steps) = (self.steps_over_retractions(), old.steps_over_retractions());
        match steps
            .iter()
            .chain(&old_steps)
            .find(|step| !(steps.contains(step) && old_steps.contains(step)))
        {
            Some(step) => Err(format!(
                "a changed step reads retractions, which would no longer match the rows already emitted, so its result would go: {step}"
            )),
            None => Ok(()),
        }
    }

    fn tables(&self) -> Vec<&str> {
        self.scans().map(|scan| scan.table.as_str()).collect()
    }

    /// The signature and description of each stateful operator.
    fn state(&self) -> Vec<(String, String)> {
        let nodes = self.nodes.iter().enumerate();
        nodes
            .filter_map(|(id, node)| Some((node.state_signature()?, self.describe(id))))
            .collect()
    }

    fn steps_over_retractions(&self) -> Vec<String> {
        (0..self.nodes.len())
            .filter(|&node| self.reads_retractions[node])
            .map(|node| self.describe(node))
            .collect()
    }
}
