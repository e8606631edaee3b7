//! Requests to the hub, set up by the environment variables of its own tools.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Request, Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::address::Address;
use crate::files::Draft;
use crate::progress::Progress;
use crate::units;

/// How long the hub may be silent, unless a variable says otherwise.
const TIMEOUT_SECONDS: u32 = 30;
const MAX_REDIRECTS: u32 = 10;
const MEGABYTE: u64 = 1_000_000;

/// What the hub says of a file.
pub(super) struct Metadata {
    pub commit: String,
    /// The SHA-256 of a large file, and git's name for a small one.
    pub etag: String,
    pub bytes: u64,
}

pub(super) fn is_sha256(etag: &str) -> bool {
    etag.len() == 64 && etag.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Hands each piece of a stream to `consume`, and gives the stream's SHA-256.
pub(super) fn sha256(mut stream: impl Read, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 18]);
    while let length @ 1.. = stream.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
        consume(&buffer[..length])?;
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

pub(super) fn metadata(address: &Address) -> Result<Metadata> {
    let mut path = address.url_path();
    for _ in 0..MAX_REDIRECTS {
        let response = send("HEAD", &path, "HF_HUB_ETAG_TIMEOUT", 0)?;
        let header = |name| response.headers().get(name)?.to_str().ok();
        // The hub redirects within itself for a renamed model. A redirect to its storage describes the file.
        let is_redirect = response.status().is_redirection();
        if let Some(location) = header("location").filter(|location| is_redirect && location.starts_with('/')) {
            path = location.to_owned();
            continue;
        }
        // These two become file names.
        let name = |text: &str| {
            let text = text.trim_start_matches("W/").trim_matches('"');
            let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            is_plain.then(|| text.to_owned())
        };
        let metadata = || {
            Some(Metadata {
                commit: name(header("x-repo-commit")?)?,
                etag: name(header("x-linked-etag").or(header("etag"))?)?,
                bytes: header("x-linked-size").or(header("content-length").filter(|_| !is_redirect))?.parse().ok()?,
            })
        };
        return metadata().with_context(|| format!("{} does not answer as a model hub does", endpoint()));
    }
    bail!("the hub redirects in a circle")
}

/// Downloads a file to `path`, where it appears only if it is what `metadata` describes.
pub(super) fn download(address: &Address, metadata: &Metadata, path: &Path) -> Result<()> {
    let Metadata { etag, bytes, .. } = metadata;
    tracing::info!("downloading {address} ({})", units::bytes(*bytes));
    let body = send("GET", &address.url_path(), "HF_HUB_DOWNLOAD_TIMEOUT", MAX_REDIRECTS)?.into_body();
    let progress = Progress::new("download (MB)", bytes / MEGABYTE);
    let (mut draft, mut received) = (Draft::beside(path)?, 0);
    let hash = sha256(body.into_reader().take(bytes.saturating_add(1)), |piece| {
        let before = received / MEGABYTE;
        received += piece.len() as u64;
        progress.advance(received / MEGABYTE - before);
        draft.append(piece)
    });
    let hash = hash.with_context(|| format!("it stopped after {}", units::bytes(received)))?;
    ensure!(received == *bytes, "the hub sent {received} bytes, but the file has {bytes}");
    ensure!(!is_sha256(etag) || hash == *etag, "what the hub sent has the SHA-256 {hash}, but the file has {etag}");
    draft.finish()
}

fn send(method: &str, path: &str, timeout_variable: &str, redirects: u32) -> Result<Response<Body>> {
    if let Some(name) = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| is_on(name)) {
        bail!("{name} is set, and {} has no sound copy of it", cache_folder().display());
    }
    let seconds = variable(timeout_variable).and_then(|text| text.parse().ok()).unwrap_or(TIMEOUT_SECONDS);
    let timeout = Some(Duration::from_secs(seconds.into()));
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which public weights can do without")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let agent = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("engine/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(redirects)
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_resolve(timeout)
        .timeout_connect(timeout)
        .timeout_per_write(timeout)
        .timeout_per_read(timeout);

    let mut request = Request::builder().method(method).uri(endpoint() + path).header("accept-encoding", "identity");
    if let Some(token) = token() {
        request = request.header("authorization", format!("Bearer {}", token.trim()));
    }
    let response = request.body(()).map_err(Into::into).and_then(|request| agent.build().new_agent().run(request));
    let response = response.with_context(|| format!("no answer from {}", endpoint()))?;
    match response.status() {
        status if status == StatusCode::OK || status.is_redirection() && redirects == 0 => Ok(response),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            bail!("the hub answered {status}: there is no such model, or it needs a token in HF_TOKEN")
        }
        status => bail!("the hub answered {status}"),
    }
}

pub(super) fn cache_folder() -> PathBuf {
    path_variable("HF_HUB_CACHE").or(path_variable("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home().join("hub"))
}

/// The hub's tools use `~/.cache` on every system.
fn home() -> PathBuf {
    let caches = path_variable("XDG_CACHE_HOME").unwrap_or_else(|| user_folder().join(".cache"));
    path_variable("HF_HOME").unwrap_or(caches.join("huggingface"))
}

fn user_folder() -> PathBuf {
    dirs::home_dir().unwrap_or_default()
}

fn endpoint() -> String {
    variable("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned()
}

fn token() -> Option<String> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let file = path_variable("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"));
    variable("HF_TOKEN").or_else(|| fs::read_to_string(file).ok()).filter(|token| !token.trim().is_empty())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| user_folder().join(rest)))
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}
