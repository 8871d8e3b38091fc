//! DataFusion's view of a session: Spark's functions, ours, and no tables.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::functions_table::range;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF, lit,
};
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;
use rillway_functions::Tz;

use crate::values::evaluate;

/// Building a state registers hundreds of functions, which would dwarf a small `INSERT`.
static STATES: States = LazyLock::new(Mutex::default);
static LOOKUP_STATES: States = LazyLock::new(Mutex::default);

type States = LazyLock<Mutex<HashMap<Tz, Arc<SessionState>>>>;

pub(crate) fn shared_state(timezone: Tz) -> Arc<SessionState> {
    Arc::clone(
        STATES
            .lock()
            .entry(timezone)
            .or_insert_with(|| Arc::new(build_state(timezone))),
    )
}

/// A state that runs a plan as it is, on one partition.
pub(crate) fn lookup_state(timezone: Tz) -> Arc<SessionState> {
    let build = || {
        let builder = SessionStateBuilder::new_from_existing(started_state(timezone));
        Arc::new(builder.with_physical_optimizer_rules(Vec::new()).build())
    };
    Arc::clone(LOOKUP_STATES.lock().entry(timezone).or_insert_with(build))
}

/// A state of one's own, in which `now()` is the present moment.
pub(crate) fn started_state(timezone: Tz) -> SessionState {
    let mut state = SessionState::clone(&shared_state(timezone));
    state.mark_start_execution();
    state
}

fn build_state(timezone: Tz) -> SessionState {
    // Deep plans grow the stack on demand. Each level of the binder runs DataFusion's planner,
    // which needs more room than the default margin leaves.
    recursive::set_minimum_stack_size(1 << 20);
    recursive::set_stack_allocation_size(8 << 20);
    let mut state = rillway_functions::session_state(SessionConfig::new(), timezone).build();
    let parser = &mut state.config_mut().options_mut().sql_parser;
    parser.enable_ident_normalization = false;
    parser.collect_spans = true;
    parser.enable_subquery_sort_elimination = false;
    state
}

/// The binder plans every relation beforehand, so this supplies functions alone.
pub(crate) struct Functions<'a> {
    state: &'a SessionState,
    own: &'a HashMap<String, Arc<ScalarUDF>>,
}

impl<'a> Functions<'a> {
    pub fn new(state: &'a SessionState, own: &'a HashMap<String, Arc<ScalarUDF>>) -> Self {
        Self { state, own }
    }

    pub fn names(&self) -> Vec<String> {
        let mut names = self.udf_names();
        names.extend(self.higher_order_function_names());
        names.extend(self.udaf_names());
        names.extend(self.udwf_names());
        names.extend(["window", "session_window"].map(String::from));
        names.retain(|name| !name.starts_with("__"));
        names.sort();
        names
    }
}

impl ContextProvider for Functions<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        plan_err!("table \"{name}\" cannot be read here")
    }

    fn get_table_function_source(
        &self,
        name: &str,
        args: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        if !name.eq_ignore_ascii_case("range") {
            return plan_err!(
                "table function \"{name}\" does not exist. There are TUMBLE, HOP, CUMULATE, SESSION and range."
            );
        }
        let bound = |arg| {
            Ok(lit(
                evaluate(arg, self.state, Tz::UTC)?.cast_to(&DataType::Int64)?
            ))
        };
        let args = args.into_iter().map(bound).collect::<Result<Vec<_>>>()?;
        let provider =
            range().create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))?;
        Ok(provider_as_source(provider))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        self.state.relation_planners()
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.own
            .get(name)
            .or_else(|| self.state.scalar_functions().get(name))
            .cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _names: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state
            .scalar_functions()
            .keys()
            .chain(self.own.keys())
            .cloned()
            .collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state
            .higher_order_functions()
            .keys()
            .cloned()
            .collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
