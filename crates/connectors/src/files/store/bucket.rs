//! An S3-compatible bucket, behind blocking calls.

use std::error::Error;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path as Key;
use object_store::{
    ClientConfigKey, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, RetryError,
    WriteMultipart,
};

use super::{Entry, invalid, unless_missing};
use crate::{Options, Result};

const UPLOAD_PART_BYTES: usize = 16 << 20;
/// One connection is slower than a worker, so a long range is fetched in parts, several at once.
const FETCH_PART_BYTES: u64 = 2 << 20;
const PARALLEL_REQUESTS: usize = 4;

pub struct Bucket {
    pub name: String,
    client: AmazonS3,
}

/// One version of an object.
pub struct Object {
    client: AmazonS3,
    key: Key,
    version: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Auth {
    Keys,
    Anonymous,
    Environment,
    Role,
}

/// The bucket's name, and the key.
pub fn split_url(url: &str) -> Option<(&str, &str)> {
    let rest = url.strip_prefix("s3://").or(url.strip_prefix("s3a://"))?;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

pub fn key(path: &Path) -> io::Result<Key> {
    Key::parse(path.to_string_lossy()).map_err(invalid)
}

impl Bucket {
    pub fn take(name: &str, options: &mut Options) -> Result<Self> {
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        if name.is_empty() || !name.bytes().all(is_name_byte) {
            return Err(options.invalid("option path must name a bucket, as in s3://bucket/folder"));
        }
        let mut builder = take_identity(options)?
            .with_bucket_name(name)
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "2m")
            // The query retries, and shows that it does.
            .with_retry(RetryConfig {
                max_retries: 2,
                retry_timeout: Duration::from_secs(5),
                ..RetryConfig::default()
            });
        if let Some(region) = take_either(options, "region", "fs.s3a.endpoint.region") {
            if !region
                .bytes()
                .all(|byte| is_name_byte(byte) && byte != b'.')
            {
                return Err(options.invalid("option region must be a name such as 'eu-west-1'"));
            }
            builder = builder.with_region(region);
        }
        Ok(Self {
            name: name.to_owned(),
            client: builder.build().map_err(|error| options.invalid(error))?,
        })
    }

    pub fn list(&self, root: &Path, wants: &dyn Fn(&Path, bool) -> bool) -> io::Result<Vec<Entry>> {
        let (prefix, mut is_empty) = (key(root)?, true);
        let wanted = self.client.list(Some(&prefix)).try_filter(|object| {
            is_empty = false;
            let below = Path::new(object.location.as_ref()).strip_prefix(root);
            let is_wanted = below.is_ok_and(|below| {
                let mut places = below.ancestors().filter(|path| path.file_name().is_some());
                places.all(|path| wants(path, path != below))
            });
            std::future::ready(is_wanted)
        });
        let mut objects: Vec<ObjectMeta> = wait(wanted.try_collect())?;
        if is_empty && !prefix.is_root() {
            objects.extend(unless_missing(wait(self.client.head(&prefix)))?);
        }
        let entry = |object: ObjectMeta| Entry {
            path: PathBuf::from(object.location.as_ref()),
            size: object.size,
            modified: object.last_modified.timestamp_micros(),
            version: Some(object.e_tag.unwrap_or_default()),
        };
        Ok(objects.into_iter().map(entry).collect())
    }

    pub fn object(&self, path: &Path, version: Option<&str>) -> io::Result<Object> {
        Ok(Object {
            client: self.client.clone(),
            key: key(path)?,
            version: version.filter(|tag| !tag.is_empty()).map(str::to_owned),
        })
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let key = key(path)?;
        wait(async { self.client.get(&key).await?.bytes().await }).map(Vec::from)
    }

    pub fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        wait(self.client.put(&key(path)?, content.to_vec().into())).map(drop)
    }

    pub fn exists(&self, path: &Path) -> io::Result<bool> {
        unless_missing(wait(self.client.head(&key(path)?))).map(|found| found.is_some())
    }

    pub fn upload(&self, local: &Path, path: &Path) -> io::Result<()> {
        let mut file = File::open(local)?;
        if file.metadata()?.len() <= UPLOAD_PART_BYTES as u64 {
            return self.write(path, &std::fs::read(local)?);
        }
        let upload = wait(self.client.put_multipart(&key(path)?))?;
        let mut parts = WriteMultipart::new_with_chunk_size(upload, UPLOAD_PART_BYTES);
        let mut send_all = || loop {
            let mut part = Vec::with_capacity(UPLOAD_PART_BYTES);
            if (&mut file)
                .take(UPLOAD_PART_BYTES as u64)
                .read_to_end(&mut part)?
                == 0
            {
                return Ok(());
            }
            wait(async {
                parts.put(part.into());
                parts.wait_for_capacity(PARALLEL_REQUESTS).await
            })?;
        };
        match send_all() {
            Ok(()) => wait(parts.finish()).map(drop),
            Err(error) => {
                wait(parts.abort()).ok();
                Err(error)
            }
        }
    }

    pub fn download(&self, path: &Path, size: u64, local: &Path) -> io::Result<()> {
        let (object, mut file) = (self.object(path, None)?, File::create(local)?);
        for start in (0..size).step_by(UPLOAD_PART_BYTES) {
            let part = start..size.min(start + UPLOAD_PART_BYTES as u64);
            (object.fetch(&[part])?.iter()).try_for_each(|bytes| file.write_all(bytes))?;
        }
        Ok(())
    }

    pub fn remove(&self, path: &Path) -> io::Result<()> {
        wait(self.client.delete(&key(path)?))
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        wait(self.client.rename(&key(from)?, &key(to)?))
    }
}

impl Object {
    /// The bytes of each range.
    pub fn fetch(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        let parts = ranges.iter().enumerate().flat_map(|(index, range)| {
            let starts = range.clone().step_by(FETCH_PART_BYTES as usize);
            starts.map(move |start| (index, start..range.end.min(start + FETCH_PART_BYTES)))
        });
        let fetch = async |(index, part): (usize, Range<u64>)| {
            let options = GetOptions {
                if_match: self.version.clone(),
                range: Some(part.into()),
                ..GetOptions::default()
            };
            let response = self.client.get_opts(&self.key, options).await?;
            Ok((index, response.bytes().await?))
        };
        let mut fetched = vec![Vec::new(); ranges.len()];
        let responses = stream::iter(parts).map(fetch).buffered(PARALLEL_REQUESTS);
        wait(responses.try_for_each(|(index, bytes)| {
            fetched[index].extend_from_slice(&bytes);
            std::future::ready(Ok(()))
        }))?;
        Ok(fetched.into_iter().map(Bytes::from).collect())
    }
}

fn take_either(options: &mut Options, name: &str, sparks: &str) -> Option<String> {
    options.take(name).or_else(|| options.take(sparks))
}

/// Who signs, and for which endpoint. Left without keys, the client would ask the machine's
/// metadata service for some, so that happens only under `auth = 'role'`.
fn take_identity(options: &mut Options) -> Result<AmazonS3Builder> {
    let endpoint = take_either(options, "endpoint", "fs.s3a.endpoint");
    let access_key = take_either(options, "accessKey", "fs.s3a.access.key");
    let secret_key = take_either(options, "secretKey", "fs.s3a.secret.key");
    let token = take_either(options, "sessionToken", "fs.s3a.session.token");
    options.take_choice("fs.s3a.path.style.access", &[("true", ())])?;
    let choices = [
        ("keys", Auth::Keys),
        ("anonymous", Auth::Anonymous),
        ("environment", Auth::Environment),
        ("role", Auth::Role),
    ];
    let auth = options.take_choice("auth", &choices)?.unwrap_or(Auth::Keys);
    if auth != Auth::Keys && (access_key.is_some() || secret_key.is_some() || token.is_some()) {
        return Err(options.invalid("keys are used only under auth = 'keys'; remove them or auth"));
    }
    let builder = match (auth, access_key, secret_key) {
        (Auth::Keys, Some(access_key), Some(secret_key)) => {
            let parts = [&access_key].into_iter().chain(&token);
            if !parts
                .flat_map(|part| part.bytes())
                .all(|byte| byte.is_ascii_graphic())
            {
                return Err(options.invalid("accessKey and sessionToken must be printable ASCII"));
            }
            let builder = AmazonS3Builder::new()
                .with_access_key_id(access_key)
                .with_secret_access_key(secret_key);
            token.into_iter().fold(builder, AmazonS3Builder::with_token)
        }
        (Auth::Keys, ..) => {
            return Err(options.invalid(
                "a bucket needs accessKey and secretKey, or auth = 'anonymous', 'environment' or 'role'",
            ));
        }
        (Auth::Anonymous, ..) => AmazonS3Builder::new()
            .with_access_key_id("")
            .with_secret_access_key("")
            .with_skip_signature(true),
        _ if endpoint.is_some() => {
            return Err(options.invalid(
                "the server's own credentials go only to the server's own endpoint; remove the option endpoint, and set AWS_ENDPOINT_URL for the server",
            ));
        }
        _ => AmazonS3Builder::from_env(),
    };
    let has_keys = builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId);
    if auth == Auth::Environment && has_keys.is_none() {
        return Err(options.invalid(
            "auth = 'environment' needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the server's environment",
        ));
    }
    let Some(endpoint) = endpoint else {
        return Ok(builder);
    };
    let url = match endpoint.contains("://") {
        true => url::Url::parse(&endpoint),
        false => url::Url::parse(&format!("https://{endpoint}")),
    };
    match url {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.username().is_empty() => {
            Ok(builder
                .with_allow_http(url.scheme() == "http")
                .with_endpoint(url))
        }
        _ => Err(options.invalid("option endpoint must be a URL such as 'http://localhost:8333'")),
    }
}

fn wait<T>(request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    crate::io::block_on(request).map_err(|error| {
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        let refusal = causes.find_map(|cause| cause.downcast_ref::<RetryError>());
        let status = refusal
            .and_then(RetryError::status)
            .map(|code| code.as_u16());
        let body = refusal.and_then(RetryError::body).unwrap_or_default();
        let code = body
            .split("<Code>")
            .nth(1)
            .and_then(|rest| rest.split('<').next());
        match (status, code) {
            (_, Some("NoSuchBucket")) => invalid("the bucket does not exist"),
            (Some(401 | 403), code) => io::Error::new(
                ErrorKind::PermissionDenied,
                format!(
                    "the store refused access ({}); check the keys and the bucket's policy",
                    code.unwrap_or("Forbidden")
                ),
            ),
            (Some(404), _) => ErrorKind::NotFound.into(),
            (Some(412), _) => invalid("it was replaced while it was being read"),
            (Some(301) | Some(400), Some(code)) if code != "RequestTimeout" => invalid(format!(
                "the store refused the request ({code}); check the options region and endpoint"
            )),
            _ if matches!(error, object_store::Error::InvalidPath { .. }) => invalid(error),
            _ => io::Error::other(error),
        }
    })
}
