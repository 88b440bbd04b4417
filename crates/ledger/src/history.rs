//! One log line for each time that a value changes hands. Scripts read its fields, so they never change.

use berth_core::{Entry, Space, Value};

pub fn record(event: &str, value: &Value, entry: &Entry, reason: &str) {
    let pool = if let Space::Seat { pool, .. } = &value.space { pool } else { &entry.pool };
    tracing::info!(
        target: "berth::history",
        parent: None,
        %value,
        space = %value.space,
        holder = %entry.holder,
        uid = entry.holder.uid.as_deref().unwrap_or_default(),
        slot = entry.slot.as_str(),
        pool = pool.as_str(),
        reason,
        "{event}"
    );
}
