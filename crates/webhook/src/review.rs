//! The AdmissionReview, in and out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::kinds::neonvm;
use berth_core::{Cause, Refusal, Text, escape};
use json_patch::PatchOperation;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Request<'a> {
    pub uid: Text,
    pub kind: GroupKind,
    pub sub_resource: Text,
    pub name: Text,
    pub namespace: Text,
    pub operation: Text,
    pub user_info: User,
    pub dry_run: Option<bool>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct GroupKind {
    pub group: Text,
    pub kind: Text,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct User {
    pub username: Text,
}

pub(crate) fn malformed(why: impl std::fmt::Display) -> Refusal {
    let why: String = why.to_string().escape_debug().take(300).collect();
    Refusal::new(Cause::Malformed, format!("malformed AdmissionReview: {}", why.replace("\\\"", "\"")))
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Review<'a> {
            #[serde(borrow)]
            request: Request<'a>,
        }
        let Review { request } = serde_json::from_slice(body).map_err(malformed)?;
        if request.uid.is_empty() { Err(malformed("request.uid is missing")) } else { Ok(request) }
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run == Some(true)
    }

    pub fn as_dry_run(&self) -> Self {
        Self { dry_run: Some(true), ..self.clone() }
    }

    /// The new object and the stored one. `None` for a request that stores no object, which is none of Berth's business.
    pub fn objects(&self) -> Result<Option<(&'a str, Option<&'a str>)>, Refusal> {
        let present = |object: Option<&'a RawValue>, field| {
            object.map(RawValue::get).ok_or_else(|| malformed(format!("request.{field} is missing")))
        };
        let is_neon_status = self.sub_resource == "status" && self.kind.group == neonvm::VM.resource.group;
        match self.operation.as_str() {
            _ if !self.sub_resource.is_empty() && !is_neon_status => Ok(None),
            "CREATE" => Ok(Some((present(self.object, "object")?, None))),
            "UPDATE" => Ok(Some((present(self.object, "object")?, Some(present(self.old_object, "oldObject")?)))),
            "DELETE" | "CONNECT" => Ok(None),
            _ => Err(malformed("request.operation is missing or unknown")),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Allowed {
    pub patch: Vec<PatchOperation>,
    pub warnings: Vec<String>,
}

pub(crate) type Answer = Result<Allowed, Refusal>;

pub(crate) fn response(uid: &str, answer: &Answer) -> Value {
    let mut response = json!({"uid": uid, "allowed": answer.is_ok()});
    match answer {
        Ok(Allowed { patch, warnings }) => {
            if !patch.is_empty() {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = STANDARD.encode(serde_json::to_vec(patch).unwrap_or_default()).into();
            }
            if !warnings.is_empty() {
                response["warnings"] = warnings.iter().map(|warning| escape(warning)).collect();
            }
        }
        Err(Refusal { cause, message, .. }) => {
            // Not 409 for a held value: clients take that for a stale read, and retry at once.
            let (code, reason) = match cause {
                Cause::Malformed => (400, "BadRequest"),
                _ if cause.is_transient() => (429, "TooManyRequests"),
                _ => (403, "Forbidden"),
            };
            response["status"] =
                json!({"status": "Failure", "code": code, "reason": reason, "message": escape(message)});
            if cause.is_transient() {
                response["status"]["details"] = json!({"retryAfterSeconds": 1});
            }
        }
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
