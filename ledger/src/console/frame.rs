//! What all pages share: the bar at the top, the alarms, the headers, and how errors look.

use askama::Template;
use axum::{
    extract::{FromRequestParts, Request},
    http::{HeaderValue, StatusCode, Uri, header::CACHE_CONTROL, request::Parts},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use counterfoil_proto::{
    ledger::{ListHeldRequestsRequest, Witness},
    time,
};
use counterfoil_service::http_status;
use counterfoil_tlog::Hash;
use tonic::{Code, Status};

use super::{
    downloads::ASSETS_VERSION,
    words::{complaint, sentence},
};
use crate::{Reader, RequestError, access::Caller, api::Call};

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; \
         frame-ancestors 'none'; base-uri 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // With `no-referrer`, a browser would leave the origin out of the console's own forms.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Section {
    #[default]
    None,
    Goals,
    Overview,
    Approvals,
    Ceilings,
    Bans,
    Incidents,
    Witnesses,
}

const SECTIONS: [(Section, &str, &str); 7] = [
    (Section::Goals, "/", "Goals"),
    (Section::Overview, "/overview", "Overview"),
    (Section::Approvals, "/approvals", "Approvals"),
    (Section::Ceilings, "/ceilings", "Ceilings"),
    (Section::Bans, "/bans", "Bans"),
    (Section::Incidents, "/incidents", "Incidents"),
    (Section::Witnesses, "/witnesses", "Witnesses"),
];
/// A page of sums over many goals is made anew only so often.
const SUMS_SECONDS: i64 = 5;

/// What a handler gives, for [`finish`] to frame.
#[derive(Clone, Default)]
pub(super) struct Page {
    pub section: Section,
    pub title: String,
    pub body: String,
    pub status: StatusCode,
    /// Whether the script fetches it again and again.
    pub is_live: bool,
    /// See [`Shown`].
    pub key: Option<String>,
}

pub(super) type Reply = Result<Page, Problem>;

pub(super) fn render(template: &impl Template) -> Result<String, Problem> {
    Ok(template.render().map_err(|why| Status::internal(why.to_string()))?)
}

impl Page {
    pub fn live(section: Section, title: &str, body: &impl Template) -> Reply {
        Ok(Self { section, title: title.into(), body: render(body)?, is_live: true, ..Self::default() })
    }

    /// The page with this `key`, for a browser that has it.
    pub fn unchanged(section: Section, title: &str, key: String) -> Self {
        Self { section, title: title.into(), is_live: true, key: Some(key), ..Self::default() }
    }

    pub fn still(self) -> Self {
        Self { is_live: false, ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

/// The keys of the parts that the browser has already. Such a part is sent empty, and the script leaves it as it is. So
/// following a goal neither judges it again while it rests, nor discloses the same content again.
pub(super) struct Shown(Vec<String>);

impl Shown {
    /// The key of a part that is made of these.
    pub fn key(parts: &[&str]) -> String {
        hex::encode(&Hash::of(&[parts.join("\n").as_bytes()]).0[..8])
    }

    /// The key of the page of sums at `uri`.
    pub fn key_of_sums(uri: &Uri) -> String {
        Self::key(&[&uri.to_string(), &(time::now().seconds / SUMS_SECONDS).to_string()])
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|shown| shown == key)
    }
}

impl<S: Sync> FromRequestParts<S> for Shown {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        let keys = request.headers.get("counterfoil-shown").and_then(|keys| keys.to_str().ok());
        Ok(Self(keys.unwrap_or_default().split(' ').map(str::to_owned).collect()))
    }
}

#[derive(Template)]
#[template(path = "problem.html")]
pub(super) struct Problem(pub Status);

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<RequestError> for Problem {
    fn from(error: RequestError) -> Self {
        Self(error.into())
    }
}

impl Problem {
    fn title(&self) -> &'static str {
        match self.0.code() {
            Code::NotFound | Code::OutOfRange => "Not found",
            Code::Unauthenticated => "You are not signed in",
            Code::PermissionDenied => "Not allowed",
            Code::Unavailable => "Not now",
            _ => "That was not done",
        }
    }

    fn page(&self) -> Page {
        let (status, body) = (http_status(self.0.code()), self.render().unwrap_or_default());
        Page { title: self.title().into(), body, status, ..Page::default() }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.page().into_response()
    }
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    page: &'a Page,
    caller: &'a Caller,
    /// See [`viewer`].
    viewer: String,
    /// All that follows is left out for a stranger.
    is_known: bool,
    origin: &'a str,
    witnesses: Vec<Witness>,
    trouble: Option<&'static str>,
    waiting: usize,
}

/// It differs between any two callers who would not be shown the same, so the script keeps nothing of a page once it changes. It is
/// empty for a stranger, and where nobody is authenticated.
fn viewer(Caller { sender, person, roles, groups, .. }: &Caller) -> String {
    if sender.name.is_empty() {
        String::new()
    } else {
        Shown::key(&[&sender.name, &format!("{person:?} {roles:?} {groups:?}")])
    }
}

async fn framed(reader: &Reader, caller: &Caller, page: &Page) -> Response {
    let mut waiting = 0;
    if caller.may("LedgerService/Answer") {
        let approver = caller.person.clone().unwrap_or_default();
        let held = reader
            .list_held_requests(ListHeldRequestsRequest { approver, page_size: 1000, ..Default::default() })
            .await;
        waiting = held.map_or(0, |page| page.requests.len());
    }
    let (witnesses, trouble) = (reader.witnesses().witnesses, reader.replica.progress().trouble());
    let is_known = caller.may("LedgerService/GetStatus");
    match (Frame {
        page,
        caller,
        viewer: viewer(caller),
        is_known,
        origin: &reader.replica.checkpoints.origin,
        witnesses,
        trouble,
        waiting,
    })
    .render()
    {
        Ok(html) => (page.status, Html(html)).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

pub(super) fn secured(mut response: Response) -> Response {
    let headers = response.headers_mut();
    HEADERS.into_iter().for_each(|(name, value)| _ = headers.insert(name, HeaderValue::from_static(value)));
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// Around every route.
pub(super) async fn finish(call: Call, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    secured(match response.extensions_mut().remove::<Page>() {
        Some(page) => framed(&call.reader, &call.caller, &page).await,
        None => response,
    })
}

/// The page for a request that the guard has refused.
pub(crate) async fn refuse(reader: &Reader, caller: &Caller, why: Status) -> Response {
    secured(framed(reader, caller, &Problem(why).page()).await)
}
