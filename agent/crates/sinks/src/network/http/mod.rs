//! Posts batches of lines over HTTP.

mod api;
mod client;
mod proxy;
pub mod quote;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ureq::http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, DATE, HOST,
    RETRY_AFTER, TRANSFER_ENCODING,
};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request};

pub use self::api::Api;
use self::api::Reply;
use self::client::Client;
pub use self::proxy::Proxy;
use self::quote::quote;
use super::error::Error;
use super::secret::Secret;
use super::settings::Settings;
use super::transport::{Transport, gzip};
use crate::destination::{Address, is_token};
use crate::spool::Record;

/// A shorter value in a query is not taken for a credential, since it would match ordinary words.
const MIN_QUERY_SECRET_BYTES: usize = 4;
/// This much of an error response's body is read for the message.
const MAX_EXCERPT_BYTES: u64 = 2048;
/// A longer body is not read to its end, so its connection is not used again. Elasticsearch answers
/// with an item for each line.
const MAX_BODY_BYTES: u64 = 8 << 20;
/// `headers-file` may not set these.
const OWN_HEADERS: [HeaderName; 5] =
    [HOST, CONTENT_LENGTH, CONTENT_ENCODING, TRANSFER_ENCODING, CONNECTION];

pub struct Http {
    server: Address,
    url: String,
    proxy: Option<Proxy>,
    settings: Settings,
    /// Credentials in the URLs of the server and the proxy, which a response may echo.
    url_secrets: Vec<String>,
    /// `None` after a failure, so that the next attempt reads renewed certificates.
    client: Option<Client>,
}

impl Http {
    pub fn new(
        server: Address,
        target: &str,
        proxy: Option<Proxy>,
        mut settings: Settings,
    ) -> Result<Self, Error> {
        let target = &settings.api.target(target);
        settings.index = settings.api.index(settings.index.as_deref(), target);
        // These are the only printable characters that the `http` crate may refuse in a URL.
        let escape = |url: String, it: char| url.replace(it, &format!("%{:02X}", it as u8));
        let escaped = "\"<>`".chars().fold(target.to_owned(), escape);
        let url = format!(
            "{}://{server}{escaped}",
            if settings.tls.is_some() { "https" } else { "http" }
        );
        let mut url_secrets = secrets_in(target);
        if let Some(Proxy { url, .. }) = &proxy
            && let Some(user) = url.username()
        {
            let password = url.password().unwrap_or_default();
            url_secrets.extend([basic(user, password), password.into()]);
        }
        let client = Some(Client::new(&server, &settings, proxy.as_ref())?);
        let http = Self { server, url, proxy, settings, url_secrets, client };
        http.headers()?;
        Ok(http)
    }

    /// Returns a request's headers, and every credential that the request has.
    fn headers(&self) -> Result<(HeaderMap, Vec<String>), Error> {
        let Settings { login, token, headers_file, gzip, api, .. } = &self.settings;
        let mut headers =
            headers_file.as_deref().map(read_headers).transpose()?.unwrap_or_default();
        let mut secrets = self.url_secrets.clone();
        for (_, value) in headers.iter().filter(|(name, _)| **name != CONTENT_TYPE) {
            // Its last word too, since a short key may follow a scheme, as in `Splunk KEY`.
            let value = String::from_utf8_lossy(value.as_bytes());
            secrets.extend(value.rsplit(' ').take(1).chain([&*value]).map(String::from));
        }
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(api.content_type()));
        if *gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let (scheme, credential) = match (login, token) {
            (Some(login), _) => {
                let password = secrets.push_mut(login.password.read()?);
                ("Basic", basic(&login.user, password))
            }
            (None, Some(token)) => (api.scheme(), token.read_line()?),
            (None, None) => return Ok((headers, secrets)),
        };
        let value =
            format!("{scheme} {credential}").parse().map_err(|_| Error::ControlCharacter)?;
        headers.append(AUTHORIZATION, value);
        secrets.push(credential);
        Ok((headers, secrets))
    }

    fn post(&self, client: &Client, body: &[u8]) -> Result<(), Error> {
        let (headers, secrets) = self.headers()?;
        let mut request = Request::post(&self.url).body(body).map_err(io::Error::other)?;
        *request.headers_mut() = headers;
        let (head, body) = client.send(request)?.into_parts();
        let (api, mut body, mut text) =
            (self.settings.api, body.into_reader().take(MAX_BODY_BYTES), Vec::new());
        let is_needed = head.status.is_success() && api.answers_in_body();
        let read = (&mut body)
            .take(if is_needed { u64::MAX } else { MAX_EXCERPT_BYTES })
            .read_to_end(&mut text);
        let _ = io::copy(&mut body, &mut io::sink());
        // Where the status alone decides, a body that is cut short or late is no error.
        if is_needed {
            read?;
        }
        let excerpt =
            |text: &[u8]| quote(&text[..text.len().min(MAX_EXCERPT_BYTES as usize)], &secrets);
        let (status, excerpt) =
            match head.status.is_success().then(|| api.reply(head.status, &text)) {
                Some(Reply::Accepted) => return Ok(()),
                Some(Reply::Foreign) => {
                    return Err(Error::Foreign { api: api.name(), excerpt: excerpt(&text) });
                }
                Some(Reply::Dropped(count, why)) => {
                    return Err(Error::Dropped { count, excerpt: excerpt(why.as_bytes()) });
                }
                Some(Reply::Refused(status, why)) => (status, excerpt(why.as_bytes())),
                None => (head.status, excerpt(&text)),
            };
        Err(Error::Status { status, retry_after: retry_after(&head.headers), excerpt })
    }
}

impl Transport for Http {
    fn send(&mut self, records: &[Record]) -> Result<(), Error> {
        let body = self.settings.api.body(records, self.settings.index.as_deref());
        let body = if self.settings.gzip { gzip(&body)? } else { body };
        let client = match self.client.take() {
            Some(client) => client,
            None => Client::new(&self.server, &self.settings, self.proxy.as_ref())?,
        };
        let outcome = self.post(&client, &body);
        if outcome.as_ref().err().is_none_or(Error::blames_content) {
            self.client = Some(client);
        }
        outcome
    }

    fn linger(&self) -> Duration {
        Duration::from_secs(1)
    }
}

/// The credential of Basic authentication.
fn basic(user: &str, password: &str) -> String {
    BASE64.encode(format!("{user}:{password}"))
}

/// The parts of a URL's path and query that may be credentials.
fn secrets_in(target: &str) -> Vec<String> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let values = query.split(['&', ';']).map(|pair| pair.split_once('=').map_or(pair, |it| it.1));
    let values = values.filter(|value| value.len() >= MIN_QUERY_SECRET_BYTES);
    path.split('/').filter(|segment| is_token(segment)).chain(values).map(String::from).collect()
}

/// A date is measured against the server's own clock, since this host's may differ.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => {
            date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()
        }
    }
}

/// Reads lines of `Name: value`.
fn read_headers(path: &Path) -> Result<HeaderMap, Error> {
    let (text, mut headers) = (Secret::File(path.into()).read()?, HeaderMap::new());
    for (number, line) in (1..).zip(text.lines()) {
        if line.trim().is_empty() || line.starts_with('#') {
            continue;
        }
        let added =
            parse_header(line).and_then(|(name, value)| headers.try_append(name, value).ok());
        added.ok_or_else(|| Error::Content {
            path: path.into(),
            fault: format!(
                "line {number} is not `Name: value`, or is a header that the agent sets"
            ),
        })?;
    }
    Ok(headers)
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let name = name.parse().ok().filter(|name| !OWN_HEADERS.contains(name))?;
    Some((name, value.trim().parse().ok()?))
}
