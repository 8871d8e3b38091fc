//! Ends a part's epochs, behind its steps.

use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Sender, unbounded};
use rillway_connectors::wire::Raw;
use rillway_connectors::{Encoder, Handing};

use super::holding::Holding;
use super::protocol::{Notice, Sealed};
use crate::dataflow::Alarm;
use crate::{Failure, Result};

pub(super) struct Sealer {
    epochs: Option<Sender<(u64, Option<Handing>)>>,
    thread: Option<JoinHandle<()>>,
}

impl Sealer {
    pub fn start(
        mut holding: Holding,
        encoder: Arc<dyn Encoder>,
        notices: Sender<Notice>,
        alarm: Arc<Alarm>,
    ) -> Result<Self> {
        let (epochs, ended) = unbounded::<(u64, Option<Handing>)>();
        let thread = crate::spawn("sealer", move || {
            for (epoch, handing) in ended {
                let sealed = Failure::catching(|| {
                    alarm.check()?;
                    let sealed = holding.seal(epoch)?;
                    let payloads = handing
                        .map(|hand| hand())
                        .transpose()?
                        .into_iter()
                        .flatten();
                    let payloads = payloads.map(|payload| encoder.pack(payload).map(Raw));
                    let payloads = payloads.collect::<Result<_, _>>()?;
                    Ok(Sealed { payloads, ..sealed })
                });
                match sealed {
                    Ok(sealed) => drop(notices.send(Notice::Sealed(sealed))),
                    Err(failure) => drop(alarm.raise(failure)),
                }
            }
        })?;
        Ok(Self {
            epochs: Some(epochs),
            thread: Some(thread),
        })
    }

    pub fn seal(&self, epoch: u64, handing: Option<Handing>) {
        self.epochs
            .as_ref()
            .map(|epochs| epochs.send((epoch, handing)));
    }
}

impl Drop for Sealer {
    fn drop(&mut self) {
        self.epochs = None;
        self.thread.take().map(JoinHandle::join);
    }
}
