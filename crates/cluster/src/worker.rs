//! A worker's membership: it joins, answers its door, and joins again whenever it is cut off.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, ServerConfig};

use crate::joining::{Answer, Application, Hello, VERSION, Verdict, Welcome, beat};
use crate::link::Bundle;
use crate::{Door, Link, SILENCE, keys};

const RETRY_AFTER: Duration = Duration::from_millis(300);

/// What a worker does for its cluster.
pub trait Duties: Send + Sync + 'static {
    /// Called on the link's own thread. The link is cut if the worker loses its coordinator.
    fn serve(&self, link: Link);

    fn joined(&self, id: u64);

    fn exchanged_bytes(&self) -> u64;
}

pub struct Joiner {
    /// The coordinator's `HOST:PORT`.
    pub address: String,
    pub token: Option<String>,
    pub tls: Option<Arc<ClientConfig>>,
    /// Allows addresses that are not loopback without a token and TLS.
    pub insecure: bool,
    /// Unless given, a free port of the address that reaches the coordinator.
    pub listen: Option<SocketAddr>,
    pub threads: usize,
}

/// Trying again would not help.
pub struct Refused(pub String);

enum Setback {
    Refused(String),
    Passing(io::Error),
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(cause)) => Self::Refused(format!(
                "its certificate is not trusted: {cause}; check --tls-ca, and the name in --join"
            )),
            Some(rustls::Error::AlertReceived(_)) => {
                Self::Refused("it does not use TLS; remove --tls-ca and --tls".into())
            }
            _ => Self::Passing(error),
        }
    }
}

/// The door of the present membership, and the links that have come through it.
type Stay = (Door, Bundle);

struct Porter {
    address: SocketAddr,
    tls: Option<(Arc<ServerConfig>, Vec<u8>)>,
    stay: Mutex<Option<Arc<Stay>>>,
}

impl Joiner {
    pub fn run(self, duties: Arc<dyn Duties>) -> Refused {
        let (process, mut porter, mut told) = (rand::random(), None, String::new());
        loop {
            let Err(setback) = self.stay(process, &mut porter, &duties);
            if let Some(stay) = porter.as_ref().and_then(|porter| porter.stay.lock().take()) {
                stay.1.cut();
            }
            let address = &self.address;
            match setback {
                Setback::Refused(cause) => {
                    return Refused(format!("cannot join {address}: {cause}"));
                }
                Setback::Passing(cause) if cause.to_string() != told => {
                    tracing::warn!(%cause, "not joined to {address}; trying again");
                    told = cause.to_string();
                }
                Setback::Passing(_) => {}
            }
            std::thread::sleep(RETRY_AFTER);
        }
    }

    fn stay(
        &self,
        process: u64,
        porter: &mut Option<Arc<Porter>>,
        duties: &Arc<dyn Duties>,
    ) -> Result<std::convert::Infallible, Setback> {
        let link = self.connect()?;
        let (version, token) = (VERSION.to_owned(), self.token.clone());
        link.greet(&Hello { version, token })?;
        let Welcome { others } = link.greeting::<Answer>()?.map_err(Setback::Refused)?;

        let own_ip = link.local_address()?.ip();
        let porter = match porter {
            Some(porter) => porter,
            none => none.insert(self.listen(self.listen.unwrap_or((own_ip, 0).into()), duties)?),
        };
        let mut door = Door {
            address: porter.address,
            key: porter.tls.as_ref().map(|(_, key)| key.clone()),
            pass: rand::random(),
        };
        if door.address.ip().is_unspecified() {
            door.address.set_ip(own_ip);
        }
        *porter.stay.lock() = Some(Arc::new((door.clone(), Bundle::new())));
        let mut others = others.iter().filter(|other| other.address != door.address);
        let obstacle = others.find_map(|other| {
            let (error, address) = (other.try_out().err()?, other.address);
            Some(format!("it cannot reach the worker at {address}: {error}"))
        });
        link.send(&Application {
            process,
            door,
            threads: self.threads,
            obstacle,
        })?;
        link.wait_for(Some(3 * SILENCE))?;
        duties.joined(link.receive::<Verdict>()?.map_err(io::Error::other)?);
        let duties = duties.clone();
        Err(Setback::Passing(beat(
            &link,
            move || duties.exchanged_bytes(),
            |_| {},
        )))
    }

    fn connect(&self) -> Result<Link, Setback> {
        let malformed = || Setback::Refused("write the server's address as HOST:PORT".into());
        let (host, port) = self.address.rsplit_once(':').ok_or_else(malformed)?;
        let host = host.trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(|_| malformed())?;
        let port: u16 = port.parse().map_err(|_| malformed())?;
        let mut outcome = Err(io::Error::other("its name has no address"));
        for address in (host, port).to_socket_addrs()? {
            self.check_safe(address)?;
            let tls = (self.tls.clone()).map(|config| ClientConnection::new(config, name.clone()));
            let tls = tls.transpose().map_err(io::Error::other)?;
            outcome = Link::connect(address, tls.map(Into::into));
            if outcome.is_ok() {
                break;
            }
        }
        Ok(outcome?)
    }

    fn check_safe(&self, address: SocketAddr) -> Result<(), Setback> {
        let is_secured = self.token.is_some() && self.tls.is_some();
        if is_secured || self.insecure || address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        Err(Setback::Refused(format!(
            "{address} is not a loopback address, so it needs a token and TLS; add --token and \
             --tls-ca, or pass --insecure if the network is trusted"
        )))
    }

    fn listen(
        &self,
        address: SocketAddr,
        duties: &Arc<dyn Duties>,
    ) -> Result<Arc<Porter>, Setback> {
        self.check_safe(address)?;
        let listener = TcpListener::bind(address).map_err(|error| {
            Setback::Refused(format!(
                "cannot listen on {address}: {error}; give another with --listen"
            ))
        })?;
        let porter = Arc::new(Porter {
            address: listener.local_addr()?,
            tls: self.tls.as_ref().map(|_| keys::generate()).transpose()?,
            stay: Mutex::default(),
        });
        let (answering, duties) = (porter.clone(), duties.clone());
        crate::spawn("cluster-door", move || {
            for socket in listener.incoming() {
                let (porter, duties) = (answering.clone(), duties.clone());
                let answer =
                    |socket| crate::spawn("cluster-link", move || porter.answer(socket, &*duties));
                if let Err(error) = socket.and_then(answer) {
                    tracing::warn!("cannot accept a link: {error}");
                    std::thread::sleep(RETRY_AFTER);
                }
            }
        })?;
        Ok(porter)
    }
}

impl Porter {
    fn answer(&self, socket: std::net::TcpStream, duties: &dyn Duties) {
        let Some(stay) = self.stay.lock().clone() else {
            return;
        };
        let (door, links) = &*stay;
        match door.answer(socket, self.tls.as_ref().map(|(config, _)| config)) {
            Ok(Some(link)) => {
                links.add(&link);
                duties.serve(link);
            }
            Ok(None) => {}
            Err(cause) => tracing::debug!(%cause, "refused a link"),
        }
    }
}
