//! A DataFusion session that knows Spark's functions and no others.

use std::sync::Arc;

use chrono_tz::Tz;
use datafusion::execution::SessionStateBuilder;
use datafusion::functions_aggregate::planner::AggregateFunctionPlanner;
use datafusion::functions_window::planner::WindowFunctionPlanner;
use datafusion::prelude::SessionConfig;

use crate::bind::{SparkPlanner, unbound_functions};
use crate::generator::GeneratorPlanner;
use crate::{aggregate, ranking, scalar};

#[derive(Debug)]
pub(crate) struct SessionZone(pub Tz);

/// Spark's functions, planners and parser options. The optimizer is left to the caller.
pub fn session_state(mut config: SessionConfig, timezone: Tz) -> SessionStateBuilder {
    let options = config.options_mut();
    options.execution.enable_ansi_mode = true;
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.default_null_ordering = "nulls_min".to_owned();
    let mut functions = unbound_functions(timezone);
    functions.push(scalar::now());
    SessionStateBuilder::new()
        .with_config(config.with_extension(Arc::new(SessionZone(timezone))))
        .with_scalar_functions(functions)
        .with_higher_order_functions(scalar::lambda::functions())
        .with_aggregate_functions(aggregate::functions())
        .with_window_functions(ranking::functions())
        .with_expr_planners(vec![
            Arc::new(SparkPlanner { timezone }),
            Arc::new(AggregateFunctionPlanner),
            Arc::new(WindowFunctionPlanner),
        ])
        .with_relation_planners(vec![Arc::new(GeneratorPlanner)])
}
