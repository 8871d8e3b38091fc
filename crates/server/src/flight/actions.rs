//! `DoAction`.

use arrow_flight::sql::{ActionCancelQueryResult, Command, ProstMessageExt};
use arrow_flight::{
    Action, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightInfo,
};
use prost::Message;
use rillway_engine::Session;
use tonic::Status;

use super::cancel::Readers;
use super::{Wanted, sql};
use crate::{status, wire};

const PREPARE: &str = "CreatePreparedStatement";
const CLOSE: &str = "ClosePreparedStatement";
const CANCEL: &str = "CancelFlightInfo";
/// What drivers older than Arrow 13 send.
const CANCEL_QUERY: &str = "CancelQuery";

pub const ACTIONS: [(&str, &str); 5] = [
    (
        PREPARE,
        "Checks a statement and gives its handle and schemas.",
    ),
    (CLOSE, "Ends the use of a handle."),
    (CANCEL, "Stops the statement behind a FlightInfo."),
    (CANCEL_QUERY, "The same, in Flight SQL's older form."),
    (
        wire::PROGRESS_ACTION,
        "Says how far this connection's statements have read.",
    ),
];

/// The body of the action's result, if it has one.
pub async fn act(
    session: &Session,
    readers: &Readers,
    action: Action,
) -> Result<Option<Vec<u8>>, Status> {
    Ok(
        match (action.r#type.as_str(), sql::command(&action.body)?) {
            (PREPARE, Some(Command::ActionCreatePreparedStatementRequest(request))) => {
                let prepared = sql::prepare(session, request.query).await?;
                Some(prepared.as_any().encode_to_vec())
            }
            (CLOSE, _) => None,
            (CANCEL, _) => {
                let request =
                    CancelFlightInfoRequest::decode(action.body).map_err(status::invalid)?;
                cancel(readers, request.info.unwrap_or_default())?;
                Some(CancelFlightInfoResult::new(CancelStatus::Cancelled).encode_to_vec())
            }
            (CANCEL_QUERY, Some(Command::ActionCancelQueryRequest(request))) => {
                cancel(
                    readers,
                    FlightInfo::decode(request.info).map_err(status::invalid)?,
                )?;
                // The two forms number their outcomes alike.
                let result = CancelStatus::Cancelled.into();
                Some(ActionCancelQueryResult { result }.as_any().encode_to_vec())
            }
            (wire::PROGRESS_ACTION, _) => session.progress().map(wire::progress_to_bytes),
            (name, _) => {
                return Err(Status::unimplemented(format!(
                    "there is no action \"{name:.80}\" that takes this body; send SQL as the ticket of DoGet"
                )));
            }
        },
    )
}

fn cancel(readers: &Readers, info: FlightInfo) -> Result<(), Status> {
    let ticket = info
        .endpoint
        .into_iter()
        .find_map(|endpoint| endpoint.ticket);
    match Wanted::from_bytes(&ticket.unwrap_or_default().ticket)? {
        Wanted::Planned(id, _) if readers.cancel(id) => Ok(()),
        _ => Err(Status::not_found(
            "no client is reading this statement, so there is nothing to cancel",
        )),
    }
}
