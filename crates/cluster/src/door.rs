//! A worker's port, from outside and from inside.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::{ClientConnection, ServerConfig, ServerConnection};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::{Link, keys};

/// All that it takes to reach one worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Door {
    pub address: SocketAddr,
    /// The worker's public key, if links are encrypted.
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) pass: [u8; 32],
}

#[derive(Serialize, Deserialize)]
struct Knock {
    pass: [u8; 32],
    /// Nothing follows.
    is_trial: bool,
}

impl Door {
    pub fn open(&self) -> io::Result<Link> {
        self.knock(false)
    }

    pub(crate) fn try_out(&self) -> io::Result<()> {
        self.knock(true).map(drop)
    }

    fn knock(&self, is_trial: bool) -> io::Result<Link> {
        let tls = self.key.as_deref().map(|key| {
            ClientConnection::new(keys::trusting(key)?, self.address.ip().into()).map(Into::into)
        });
        let link = Link::connect(self.address, tls.transpose().map_err(io::Error::other)?)?;
        let pass = self.pass;
        link.greet(&Knock { pass, is_trial })?;
        link.greeting::<()>()?;
        link.wait_for(None).map(|()| link)
    }

    /// The link that has come in, unless it was only a trial.
    pub(crate) fn answer(
        &self,
        socket: TcpStream,
        tls: Option<&Arc<ServerConfig>>,
    ) -> io::Result<Option<Link>> {
        let tls = tls.map(|config| ServerConnection::new(config.clone()).map(Into::into));
        let link = Link::accept(socket, tls.transpose().map_err(io::Error::other)?)?;
        let Knock { pass, is_trial } = link.greeting()?;
        if link.is_encrypted() != self.key.is_some() || !bool::from(pass.ct_eq(&self.pass)) {
            return Err(io::Error::other("it has no valid pass"));
        }
        link.greet(&())?;
        link.wait_for(None)?;
        Ok((!is_trial).then_some(link))
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// Echoes one message to a visitor who holds `alter`ed directions.
    fn echo(is_encrypted: bool, alter: fn(&mut Door)) -> io::Result<Vec<u32>> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (tls, key) = is_encrypted.then(|| keys::generate().unwrap()).unzip();
        let (address, pass) = (listener.local_addr()?, rand::random());
        let door = Door { address, key, pass };
        let mut outside = door.clone();
        alter(&mut outside);
        std::thread::spawn(move || {
            let link = door.answer(listener.accept()?.0, tls.as_ref())?.unwrap();
            link.send(&link.receive::<Vec<u32>>()?)
        });
        let link = outside.open()?;
        link.send(&Vec::from_iter(0..300_000_u32))?;
        link.receive()
    }

    #[test]
    fn only_the_right_pass_and_key_open_a_door() {
        for is_encrypted in [false, true] {
            assert!(
                echo(is_encrypted, |_| {})
                    .unwrap()
                    .into_iter()
                    .eq(0..300_000)
            );
            assert!(echo(is_encrypted, |door| door.pass[0] ^= 1).is_err());
        }
        assert!(echo(true, |door| door.key = None).is_err());
        assert!(echo(true, |door| door.key = Some(keys::generate().unwrap().1)).is_err());
    }
}
