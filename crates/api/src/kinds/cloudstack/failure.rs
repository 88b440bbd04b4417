//! How the provider tells that a machine has failed.

use berth_core::limits::MAX_NAME;
use berth_core::{Failure, Text, bounded};
use serde::Deserialize;
use serde_json::Value;

use crate::kinds::capi;
use crate::kinds::capi::progress::MOVED;
use crate::{Head, Meta};

const IN_ERROR: Failure = Failure::new("cloudstack", "the CloudStack instance is in the state Error");

/// A CloudStackMachine's UID, and the failure that it shows itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub(crate) uid: Text,
    pub(crate) failure: Option<Failure>,
}

impl State {
    pub fn read(meta: &Meta, json: &str) -> Option<Self> {
        let broken = (Head::status(json).ok()?["instanceState"] == "Error").then_some(IN_ERROR);
        Some(Self { uid: meta.uid.clone(), failure: meta.annotation(capi::VM_CREATE_FAILED).map(|_| MOVED).or(broken) })
    }

    /// `errors` are those of its namespace. Only an error with a `terminal` code is a failure.
    pub fn failure<'a>(
        &self,
        name: &str,
        mut errors: impl Iterator<Item = &'a CloudStackError>,
        terminal: &[u32],
    ) -> Option<Failure> {
        let is_fatal = |error: &&CloudStackError| {
            error.machine == name && (error.uid.is_empty() || error.uid == self.uid) && terminal.contains(&error.code)
        };
        match errors.find(is_fatal) {
            Some(error) if self.failure != Some(MOVED) => {
                Some(Failure { message: format!("CloudStack error {}", error.code).into(), ..IN_ERROR })
            }
            _ => self.failure.clone(),
        }
    }
}

/// A refused deploy, which the CloudStack provider tells of only in an Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudStackError {
    pub machine: Text,
    /// Empty if the Event does not say.
    pub uid: Text,
    pub code: u32,
}

impl CloudStackError {
    pub fn read(_: &Meta, json: &str) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Event {
            message: String,
            involved_object: Value,
        }
        let event: Event = serde_json::from_str(json).ok()?;
        let (_, rest) = event.message.split_once("CSExceptionErrorCode:")?;
        let code = rest.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
        let subject = |field: &str| bounded(event.involved_object[field].as_str().unwrap_or_default(), MAX_NAME);
        Some(Self { machine: subject("name"), uid: subject("uid"), code })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_fails_a_machine_only_if_it_is_terminal_and_about_that_very_machine() {
        for (machine, uid, code, shown, expected) in [
            ("m1", "now", 4250, None, Some("CloudStack error 4250")),
            ("m1", "", 4250, Some(IN_ERROR), Some("CloudStack error 4250")),
            ("m1", "now", 4250, Some(MOVED), Some("the annotation cluster.x-k8s.io/vm-create-failed")),
            ("m1", "now", 530, Some(IN_ERROR), Some("the CloudStack instance is in the state Error")),
            ("m1", "now", 530, None, None),
            ("m1", "a namesake's", 4250, None, None),
            ("m2", "", 4250, None, None),
        ] {
            let error = CloudStackError { machine: machine.into(), uid: uid.into(), code };
            let failure = State { uid: "now".into(), failure: shown }.failure("m1", [&error].into_iter(), &[4250]);
            assert_eq!(failure.map(|failure| failure.message).as_deref(), expected, "{error:?}");
        }
    }
}
