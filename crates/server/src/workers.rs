//! Hands the connections of workers to the cluster, with the terms on which they may join.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rillway_cluster::Admission;
use rillway_engine::Access;
use tokio::net::TcpStream;

use crate::{Shared, Tls};

pub async fn admit(
    socket: TcpStream,
    peer: SocketAddr,
    tls: Option<Tls>,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let roster = shared.engine.wait().await.roster();
    let has_store = roster.is_some();
    let check = move |token: Option<&str>| match shared.tokens.admit_token(token, peer) {
        Err(refusal) => Err(refusal.to_string()),
        Ok(Access::ReadOnly) => Err("the token is read-only; a worker needs a full one".into()),
        Ok(Access::Full) if has_store => Ok(()),
        Ok(Access::Full) => {
            Err("the server takes no workers; start it with --checkpoint-store".into())
        }
    };
    let admission = Admission {
        tls: tls.map(|tls| tls.acceptor.config().clone()),
        check: Box::new(check),
    };
    roster
        .unwrap_or_default()
        .admit(socket.into_std()?, admission)
}
