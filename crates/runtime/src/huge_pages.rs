//! Huge pages spare large state most of its page faults and TLB misses. But each thread's first
//! allocation then takes megabytes, so a process does without them until they pay.

use std::sync::Once;

pub fn withhold() {
    set_withheld(true);
}

pub(crate) fn allow() {
    static ALLOWED: Once = Once::new();
    ALLOWED.call_once(|| set_withheld(false));
}

#[cfg(target_os = "linux")]
fn set_withheld(is_withheld: bool) {
    let (flag, unused): (libc::c_ulong, libc::c_ulong) = (is_withheld.into(), 0);
    // SAFETY: it takes no pointer. If the kernel refuses, only speed or memory differs.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, flag, unused, unused, unused) };
}

#[cfg(not(target_os = "linux"))]
fn set_withheld(_: bool) {}
