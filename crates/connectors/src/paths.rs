//! Which files SQL may reach.

use std::io;
use std::path::{Component, Path, PathBuf};

/// As on Linux.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct PathPolicy {
    /// `None` allows every path that is not denied.
    pub allowed: Option<Vec<PathBuf>>,
    pub denied: Vec<PathBuf>,
    /// What relative paths start from. Empty for the working directory.
    pub base: PathBuf,
}

impl PathPolicy {
    /// `path` with its links followed, if the policy allows where they lead.
    pub fn check(&self, path: &Path) -> io::Result<PathBuf> {
        let real = resolve(&self.base.join(path))?;
        let refuse = |cause| Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        if is_under(&real, &self.denied) {
            return refuse("it belongs to the server's own data or secrets");
        }
        if self
            .allowed
            .as_ref()
            .is_some_and(|allowed| !is_under(&real, allowed))
        {
            return refuse(
                "it is outside the allowed paths; start the server with --allow-path for it",
            );
        }
        Ok(real)
    }

    pub(crate) fn denies(&self, path: &Path) -> bool {
        resolve(path).is_ok_and(|real| is_under(&real, &self.denied))
    }
}

fn is_under(real: &Path, roots: &[PathBuf]) -> bool {
    roots
        .iter()
        .any(|root| resolve(root).is_ok_and(|root| real.starts_with(root)))
}

/// Like `canonicalize`, for a path whose end may not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    resolve_through(path, &mut 0)
}

/// A link to what does not exist yet is followed too, since writing to it would make its target.
fn resolve_through(path: &Path, links: &mut usize) -> io::Result<PathBuf> {
    if let Ok(real) = path.canonicalize() {
        return Ok(real);
    }
    let mut real = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(component);
        if let Ok(target) = real.read_link() {
            *links += 1;
            if *links > MAX_LINKS {
                return Err(io::Error::other("its links lead round in a circle"));
            }
            real.pop();
            real = resolve_through(&real.join(target), links)?;
        }
    }
    Ok(real)
}
