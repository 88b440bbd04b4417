//! A mutating webhook that gives each VM interface the next MAC, and records nothing.
//!
//! It stands in for KubeMacPool in tests, and it is the floor that Berth is measured against.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use serde_json::{Value, json};

/// Its MACs are `02:b7` and a count from zero.
pub fn mac_only() -> Router {
    let next = Arc::new(AtomicU32::new(0));
    let review = move |Json(review): Json<Value>| async move {
        let interfaces =
            review["request"]["object"]["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"].as_array();
        let give = |(at, _)| {
            let [a, b, c, d] = next.fetch_add(1, Ordering::Relaxed).to_be_bytes();
            let path = format!("/spec/template/spec/domain/devices/interfaces/{at}/macAddress");
            json!({"op": "add", "path": path, "value": format!("02:b7:{a:02x}:{b:02x}:{c:02x}:{d:02x}")})
        };
        let patch: Value = interfaces
            .into_iter()
            .flatten()
            .enumerate()
            .filter(|(_, own)| own["macAddress"].is_null())
            .map(give)
            .collect();
        let patch = base64::engine::general_purpose::STANDARD.encode(patch.to_string());
        let response =
            json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    Router::new().route("/", post(review))
}
