//! Why a call to EC2 failed, and what to do about it.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Throttled,
    Credentials,
    Denied,
    Full,
    /// The route exists already, or does not. What was listed is out of date.
    Outdated,
    /// The fault is the server's.
    Unavailable,
    Other,
}

impl Refusal {
    fn of(code: &str, message: &str) -> Self {
        match code {
            "RequestLimitExceeded" | "Throttling" => Self::Throttled,
            "AuthFailure" | "ExpiredToken" | "InvalidClientTokenId" | "RequestExpired" | "SignatureDoesNotMatch" => {
                Self::Credentials
            }
            "UnauthorizedOperation" | "AccessDenied" => Self::Denied,
            "RouteLimitExceeded" => Self::Full,
            "RouteAlreadyExists" | "InvalidRoute.NotFound" | "InvalidRouteTableID.NotFound" => Self::Outdated,
            "InvalidParameterValue" if message.contains("no route defined") => Self::Outdated,
            "InternalError" | "InternalFailure" | "ServiceUnavailable" | "Unavailable" => Self::Unavailable,
            _ => Self::Other,
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Throttled => "; AWS is limiting the account's rate of calls",
            Self::Credentials => "; the credentials have expired or are wrong, or the clock is",
            Self::Denied => "; allow that action in the IAM policy",
            Self::Full => "; the table is full, so raise the VPC quota of routes per route table",
            Self::Outdated | Self::Unavailable | Self::Other => "",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Setup(String),
    #[error("cannot get AWS credentials: {0}")]
    Credentials(String),
    #[error("EC2 cannot be reached: {0}")]
    Unreachable(String),
    #[error("EC2 answered {action} with {answer}{}", kind.advice())]
    Refused { action: &'static str, answer: String, kind: Refusal },
    #[error("the answer to {0} is not EC2's; check the endpoint")]
    Unreadable(&'static str),
    #[error("the answer to {0} has more than the {1} pages that Berth reads")]
    Endless(&'static str, usize),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Answer {
    errors: Errors,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Errors {
    error: Vec<Stated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Stated {
    code: String,
    message: String,
}

impl Error {
    pub(super) fn refused(action: &'static str, status: http::StatusCode, body: &[u8]) -> Self {
        let answer: Answer = quick_xml::de::from_reader(body).unwrap_or_default();
        let Some(Stated { code, message }) = answer.errors.error.into_iter().next() else {
            return Self::Refused { action, answer: format!("HTTP {status}"), kind: Refusal::Unavailable };
        };
        let kind = Refusal::of(&code, &message);
        // About a signature, the message can repeat the session's token.
        let detail = if kind == Refusal::Credentials { String::new() } else { format!(" ({message:.200})") };
        Self::Refused { action, answer: format!("{code:.80}{detail}"), kind }
    }

    pub fn is(&self, refusal: Refusal) -> bool {
        matches!(self, Self::Refused { kind, .. } if *kind == refusal)
    }

    /// Whether the call did not get through, so that nothing is known of what it was to change.
    pub fn is_transient(&self) -> bool {
        let kinds = [Refusal::Throttled, Refusal::Credentials, Refusal::Unavailable];
        !matches!(self, Self::Refused { kind, .. } if !kinds.contains(kind))
    }

    /// One of a fixed few, for metrics.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Credentials(_) | Self::Refused { kind: Refusal::Credentials, .. } => "credentials",
            Self::Refused { kind: Refusal::Throttled, .. } => "throttled",
            Self::Refused { kind: Refusal::Denied, .. } => "denied",
            Self::Refused { kind: Refusal::Full, .. } => "full",
            Self::Refused { kind: Refusal::Outdated, .. } => "outdated",
            Self::Unreachable(_) => "unreachable",
            _ => "failed",
        }
    }
}
