//! A folder that every process of a cluster can reach, which holds files that never change.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Store, create_folder, sync_parent};
use crate::{ConnectorError, Options, PathPolicy, Result};

const OWNER: &str = "--checkpoint-store";
/// The options that an `s3://` URL may leave to the environment.
const FROM_ENVIRONMENT: [(&str, &str); 5] = [
    ("accessKey", "AWS_ACCESS_KEY_ID"),
    ("secretKey", "AWS_SECRET_ACCESS_KEY"),
    ("sessionToken", "AWS_SESSION_TOKEN"),
    ("endpoint", "AWS_ENDPOINT_URL"),
    ("region", "AWS_REGION"),
];

/// All that another process needs to open it, with any keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    url: String,
    options: Vec<(String, String)>,
}

pub struct Depository {
    pub address: Address,
    store: Store,
    root: PathBuf,
}

impl Depository {
    /// `url` is a folder, or `s3://bucket/folder` with the `files` connector's options after a `?`.
    pub fn open(url: &str) -> Result<Self> {
        let invalid = |cause| ConnectorError::Invalid(format!("{OWNER}: {cause}"));
        if !url.starts_with("s3://") && !url.starts_with("s3a://") {
            let path = Store::Disk(PathPolicy::default()).path_of(url);
            let path =
                path.ok_or_else(|| invalid("give a folder, or s3://bucket/folder".into()))?;
            let path = create_folder(&path).and_then(|()| path.canonicalize());
            let path = path.map_err(|error| invalid(format!("cannot use {url}: {error}")))?;
            let (url, options) = (path.to_string_lossy().into_owned(), Vec::new());
            return Self::at(Address { url, options });
        }
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let given = url::form_urlencoded::parse(query.as_bytes());
        let mut options = Options::new(OWNER, given.into_owned());
        if options.peek("auth").is_none() {
            let set =
                |(name, variable): (&str, _)| Some((name.into(), std::env::var(variable).ok()?));
            options.add_defaults(FROM_ENVIRONMENT.into_iter().filter_map(set).collect());
            if options.peek("accessKey").is_none() {
                let remedy =
                    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or end the URL in ?auth=role";
                return Err(invalid(format!("the bucket needs keys; {remedy}")));
            }
        }
        let (url, options) = (url.to_owned(), options.rest());
        Self::at(Address { url, options })
    }

    pub fn at(address: Address) -> Result<Self> {
        let mut options = Options::new(OWNER, address.options.clone());
        let (store, root) = Store::take(&address.url, &mut options, &PathPolicy::default())?;
        options.finish()?;
        Ok(Self {
            address,
            store,
            root,
        })
    }

    /// Where it is, unless it is in a bucket.
    pub fn folder(&self) -> Option<&Path> {
        (!self.store.is_remote()).then_some(&self.root)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let is_secret =
            |key: &str| ["secretKey", "sessionToken"].map(|s| Options::same_name(s, key));
        let options = self.address.options.iter();
        (options.filter(move |(key, _)| is_secret(key).contains(&true))).map(|(_, value)| &**value)
    }

    pub fn has(&self, name: &str) -> io::Result<bool> {
        self.store.exists(&self.root.join(name))
    }

    pub fn put(&self, name: &str, content: &[u8]) -> io::Result<()> {
        self.store.write(&self.path(name)?, content)
    }

    pub fn put_file(&self, name: &str, local: &Path) -> io::Result<()> {
        let path = self.path(name)?;
        if let Store::Bucket(bucket) = &self.store {
            return bucket.upload(local, &path);
        }
        path.parent().map_or(Ok(()), create_folder)?;
        let partial = path.with_added_extension(format!("{:x}", rand::random::<u64>()));
        link_or_copy(local, &partial)?;
        File::open(&partial)?.sync_data()?;
        fs::rename(&partial, &path)?;
        sync_parent(&path)
    }

    pub fn get_file(&self, name: &str, size: u64, local: &Path) -> io::Result<()> {
        match &self.store {
            Store::Bucket(bucket) => bucket.download(&self.path(name)?, size, local),
            Store::Disk(_) => link_or_copy(&self.path(name)?, local),
        }
    }

    /// The names of all files in `folder` and below.
    pub fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let files = match self.store.list(&self.path(folder)?, &|_, _| true) {
            Err((_, error)) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|(_, error)| error)?,
        };
        let below = files.iter().flat_map(|f| f.path.strip_prefix(&self.root));
        Ok(below.map(|name| name.display().to_string()).collect())
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.store.remove(&self.path(name)?)
    }

    /// Removes a folder that is empty. A bucket has none.
    pub fn tidy(&self, folder: &str) {
        self.folder().map(|root| fs::remove_dir(root.join(folder)));
    }

    /// A shared folder that is not mounted must not be made again on the local disk.
    fn path(&self, name: &str) -> io::Result<PathBuf> {
        match self.folder() {
            Some(root) if !root.is_dir() => Err(io::Error::other("its folder is missing")),
            _ => Ok(self.root.join(name)),
        }
    }
}

impl std::fmt::Display for Depository {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the checkpoint store {}", self.address.url)
    }
}

fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
}
