//! Why a call to the API server failed.

use std::time::Duration;

use berth_core::Text;
use kube::core::Status;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {code}: {message}")]
    Refused {
        code: u16,
        message: String,
        /// The object that the answer is about, if it names one.
        name: Text,
    },
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(String),
    #[error("the CustomResourceDefinition {0} is not installed")]
    NotInstalled(String),
    #[error("cannot find a cluster: {0}")]
    Config(String),
    #[error("cannot log in to the cluster: {0}")]
    Login(String),
}

/// The innermost cause, which is where a network error says what happened.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(error.source(), |cause| cause.source()).last().unwrap_or(error).to_string()
}

impl ApiError {
    pub(crate) fn from_status(code: u16, body: &str) -> Self {
        let plain = || Status { message: body.trim().chars().take(200).collect(), ..Status::default() };
        let Status { code: stated, message, details, .. } = serde_json::from_str(body).unwrap_or_else(|_| plain());
        let (name, causes) = details.map(|details| (details.name.into(), details.causes)).unwrap_or_default();
        // A version that etcd has not reached, as after a restore from a snapshot, is of no more use than an expired
        // one.
        let is_gone = causes.iter().any(|cause| cause.reason == "ResourceVersionTooLarge");
        let code = if stated == 0 { code } else { stated };
        Self::Refused { code: if is_gone { 410 } else { code }, message, name }
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether this says that the object does not exist. A bare 404 can come from a proxy, or an unserved version.
    pub fn is_absence_of(&self, object: &str) -> bool {
        matches!(self, Self::Refused { code: 404, name, .. } if name == object)
    }

    /// Whether a conditional write found the object otherwise than it assumed.
    pub fn is_conflict_on(&self, object: &str) -> bool {
        self.code() == Some(409) || self.is_absence_of(object)
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_from_the_future_is_told_from_a_timeout_by_its_cause() {
        let future = r#"{"code":504,"details":{"causes":[{"reason":"ResourceVersionTooLarge"}]}}"#;
        let codes = [future, r#"{"code":504,"message":"Too large resource version"}"#]
            .map(|body| ApiError::from_status(500, body).code());
        assert_eq!(codes, [Some(410), Some(504)]);
    }

    #[test]
    fn only_a_not_found_that_names_the_object_is_absence() {
        let named = r#"{"code":404,"message":"pods \"web\" not found","details":{"name":"web"}}"#;
        assert!(ApiError::from_status(404, named).is_absence_of("web"));
        assert!(!ApiError::from_status(404, named).is_absence_of("other"));
        assert!(!ApiError::from_status(404, "404 page not found").is_absence_of("web"));
        assert!(!ApiError::from_status(403, r#"{"code":403,"details":{"name":"web"}}"#).is_absence_of("web"));
    }
}
