//! The runtime under the client libraries that are asynchronous, since a connector's calls block.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::task::{block_in_place, unconstrained};

/// Apart from the server's runtime, so that a slow destination never delays a client.
pub(crate) fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("connector-io")
            .enable_all()
            .build()
            .expect("the system lets the process start two threads")
    });
    &RUNTIME
}

/// Runs `future` on the calling thread, which may belong to any runtime or to none.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    match Handle::try_current().map(|caller| caller.runtime_flavor()) {
        Err(_) => runtime().block_on(future),
        Ok(RuntimeFlavor::MultiThread) => block_in_place(|| runtime().block_on(future)),
        Ok(_) => {
            let _context = runtime().enter();
            // The caller's scheduler cannot run meanwhile, so it would never renew the task's budget.
            futures::executor::block_on(unconstrained(future))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn blocks_inside_and_outside_a_runtime() {
        let wait = || block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
        wait();
        block_on(runtime().spawn(async move { wait() })).unwrap();
        let single = Builder::new_current_thread().build().unwrap();
        single.block_on(async { wait() });
    }
}
