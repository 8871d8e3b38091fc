//! The coordinator's list of its workers.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection};

use crate::joining::{Answer, Application, Hello, VERSION, Verdict, Welcome, beat};
use crate::link::Bundle;
use crate::{Door, Link, SILENCE};

/// How long a worker that is lost stays listed.
const REMEMBERED_FOR: Duration = Duration::from_secs(300);

type Watcher = dyn Fn() + Send + Sync;
type Trial = dyn Fn(&Link) -> io::Result<()> + Send + Sync;

/// Who may join.
pub struct Admission {
    pub tls: Option<Arc<ServerConfig>>,
    /// Gives the reason to refuse a worker that shows this token.
    #[expect(clippy::type_complexity)]
    pub check: Box<dyn FnOnce(Option<&str>) -> Result<(), String> + Send>,
}

pub struct Member {
    pub id: u64,
    pub door: Door,
    pub threads: usize,
    links: Bundle,
    exchanged_bytes: AtomicU64,
    /// When, and why.
    lost: Mutex<Option<(Instant, String)>>,
}

impl Member {
    /// The link is cut when the worker is lost, and a worker that does not answer is.
    pub fn call(&self) -> io::Result<Link> {
        let link = self.door.open();
        let link = link.inspect_err(|error| self.lose(format!("it cannot be reached: {error}")))?;
        self.links.add(&link);
        Ok(link)
    }

    /// It has to join again.
    pub fn lose(&self, cause: String) {
        self.lost.lock().get_or_insert((Instant::now(), cause));
        self.links.cut();
    }

    pub fn is_lost(&self) -> bool {
        self.lost.lock().is_some()
    }
}

impl std::fmt::Display for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "worker {} at {}", self.id, self.door.address)
    }
}

pub struct MemberReport {
    pub id: u64,
    pub address: SocketAddr,
    pub threads: usize,
    pub exchanged_bytes: u64,
    /// Why it is lost, if it is.
    pub error: Option<String>,
}

#[derive(Default)]
pub struct Roster {
    /// By the number that each process has drawn.
    members: Mutex<BTreeMap<u64, Arc<Member>>>,
    last_id: AtomicU64,
    joins: AtomicU64,
    watchers: Mutex<Vec<Weak<Watcher>>>,
    trial: Option<Box<Trial>>,
}

impl Roster {
    /// `trial` gets a link to each worker that applies, and keeps it out by failing.
    pub fn new(trial: impl Fn(&Link) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self {
            trial: Some(Box::new(trial)),
            ..Self::default()
        }
    }

    /// Those that are not lost, by id.
    pub fn members(&self) -> Vec<Arc<Member>> {
        let mut members = Vec::from_iter(self.members.lock().values().cloned());
        members.retain(|member| !member.is_lost());
        members.sort_by_key(|member| member.id);
        members
    }

    /// Rises whenever a worker joins.
    pub fn joins(&self) -> u64 {
        self.joins.load(Relaxed)
    }

    /// Calls `watcher` at each join, for as long as someone else holds it.
    pub fn watch(&self, watcher: &Arc<Watcher>) {
        let (mut watchers, new) = (self.watchers.lock(), Arc::downgrade(watcher));
        watchers.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&new));
        watchers.push(new);
    }

    pub fn reports(&self) -> Vec<MemberReport> {
        let mut members = self.members.lock();
        let is_recent = |(since, _): &(Instant, _)| since.elapsed() < REMEMBERED_FOR;
        members.retain(|_, member| member.lost.lock().as_ref().is_none_or(is_recent));
        let reports = members.values().map(|member| MemberReport {
            id: member.id,
            address: member.door.address,
            threads: member.threads,
            exchanged_bytes: member.exchanged_bytes.load(Relaxed),
            error: member.lost.lock().as_ref().map(|(_, cause)| cause.clone()),
        });
        let mut reports: Vec<_> = reports.collect();
        reports.sort_by_key(|report| report.id);
        reports
    }

    /// Takes a connection that starts with `MARK`'s first byte, on a thread of its own.
    pub fn admit(self: Arc<Self>, socket: TcpStream, admission: Admission) -> io::Result<()> {
        let peer = socket.peer_addr()?;
        crate::spawn("cluster-member", move || {
            match self.interview(socket, admission) {
                Ok((member, link)) => {
                    tracing::info!("{member} has joined");
                    let cause = beat(
                        &link,
                        || 0,
                        |sent| member.exchanged_bytes.store(sent, Relaxed),
                    );
                    member.lose(cause.to_string());
                    let cause = member.lost.lock().clone().map(|(_, cause)| cause);
                    tracing::warn!(cause, "{member} is lost");
                }
                Err(cause) => tracing::warn!(%peer, %cause, "refused a worker"),
            }
        })
    }

    fn try_out(&self, door: &Door) -> Result<(), String> {
        let link = door
            .open()
            .and_then(|link| link.wait_for(Some(2 * SILENCE)).map(|()| link));
        let link = link.map_err(|error| {
            format!(
                "the server cannot reach it at {}: {error}. Open that port, or give another with --listen",
                door.address
            )
        })?;
        (self.trial.iter().try_for_each(|trial| trial(&link))).map_err(|error| error.to_string())
    }

    fn interview(
        &self,
        socket: TcpStream,
        Admission { tls, check }: Admission,
    ) -> io::Result<(Arc<Member>, Link)> {
        let needs_tls = tls.is_some();
        let tls = tls.map(|config| ServerConnection::new(config).map(Into::into));
        let link = Link::accept(socket, tls.transpose().map_err(io::Error::other)?)?;
        let Hello { version, token } = link.greeting()?;
        let checked = if version != VERSION {
            Err(format!(
                "this worker is rillway {version:.40}, and the server is {VERSION}; run the same version on both"
            ))
        } else if needs_tls && !link.is_encrypted() {
            Err("this server uses TLS; add --tls-ca or --tls".into())
        } else {
            check(token.as_deref())
        };
        let others = self.members().into_iter().map(|other| other.door.clone());
        let answer: Answer = checked.map(|()| Welcome {
            others: others.collect(),
        });
        link.greet(&answer)?;
        answer.map_err(io::Error::other)?;

        link.wait_for(Some(3 * SILENCE))?;
        let Application {
            process,
            door,
            threads,
            obstacle,
        } = link.receive()?;
        let obstacle = obstacle.or_else(|| self.try_out(&door).err());
        let mut members = self.members.lock();
        let id = members.remove(&process).map_or_else(
            || self.last_id.fetch_add(1, Relaxed) + 1,
            |earlier| {
                earlier.lose("it has joined again".into());
                earlier.id
            },
        );
        let member = Arc::new(Member {
            id,
            door,
            threads,
            links: Bundle::new(),
            exchanged_bytes: AtomicU64::new(0),
            lost: Mutex::new(obstacle.clone().map(|cause| (Instant::now(), cause))),
        });
        member.links.add(&link);
        members.insert(process, member.clone());
        drop(members);
        let verdict: Verdict = obstacle.map_or(Ok(id), Err);
        (link.send(&verdict)).inspect_err(|error| member.lose(error.to_string()))?;
        verdict.map_err(io::Error::other)?;
        self.joins.fetch_add(1, Relaxed);
        let watchers = self.watchers.lock().clone();
        (watchers.iter().filter_map(Weak::upgrade)).for_each(|watcher| watcher());
        Ok((member, link))
    }
}
