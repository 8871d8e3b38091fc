//! From a table's definition to its connector.

use std::sync::Arc;

use crate::{
    Connector, Opened, Options, Result, TableSpec, console, cosmos, database, files, kafka, rate,
    socket,
};

/// The options that the engine takes before it opens a table.
const ENGINE_OPTIONS: [&str; 6] = [
    "on_error",
    "max_future",
    "idle_timeout",
    "advance_when_idle",
    "retention",
    "connection",
];

/// A table that is being opened. A connector takes its options, and may add notices.
pub(crate) struct Definition {
    pub spec: TableSpec,
    pub options: Options,
    pub notices: Vec<String>,
}

impl Definition {
    pub fn new(kind: &str, mut spec: TableSpec) -> Self {
        let options = Options::new(
            &format!("{kind} \"{}\"", spec.name),
            std::mem::take(&mut spec.options),
        );
        Self {
            spec,
            options,
            notices: Vec::new(),
        }
    }

    pub fn take_needless(&mut self, names: &[&str]) {
        self.notices.extend(self.options.take_needless(names));
    }

    pub fn refuse_primary_key(&self) -> Result<()> {
        if self.spec.primary_key.is_empty() {
            return Ok(());
        }
        Err(self
            .options
            .invalid("this connector only appends rows; remove the PRIMARY KEY"))
    }
}

type Open = fn(&mut Definition) -> Result<Arc<dyn Connector>>;

const CONNECTORS: [(&str, Open); 9] = [
    ("kafka", kafka::open),
    ("files", files::open),
    ("socket", socket::open),
    ("postgres", database::open_postgres),
    ("mysql", database::open_mysql),
    ("cosmos", cosmos::open),
    ("rate", rate::open),
    ("console", console::open_console),
    ("blackhole", console::open_blackhole),
];

/// Checks a definition. Nothing is contacted, so a server starts while its sources are down.
pub fn open(spec: TableSpec) -> Result<Opened> {
    let mut definition = Definition::new("table", spec);
    let options = &mut definition.options;
    options.also_suggest(&ENGINE_OPTIONS);
    let open = options
        .take_choice("connector", &CONNECTORS)?
        .ok_or_else(|| options.missing("connector"))?;
    definition.take_needless(&["checkpointLocation"]);
    let connector = open(&mut definition)?;
    definition.options.finish()?;
    Ok(Opened {
        connector,
        notices: definition.notices,
    })
}
