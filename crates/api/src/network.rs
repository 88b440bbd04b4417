//! Whether a Multus network would give a pod the address that Berth chose.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("has no NetworkAttachmentDefinition")]
    Missing,
    #[error("has a spec.config that is not JSON")]
    Unreadable,
    #[error(r#"does not have "ipam": {{"type": "static"}}, so another address may be used"#)]
    NotStatic,
    #[error(r#"lacks "capabilities": {{"ips": true}} on the plugin that has "ipam", so the address is ignored"#)]
    NoCapability,
}

impl Obstacle {
    /// As a condition's reason.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Missing => "NetworkMissing",
            Self::Unreadable => "NetworkUnreadable",
            Self::NotStatic => "NetworkNotStatic",
            Self::NoCapability => "NetworkLacksCapability",
        }
    }
}

/// Checks a NetworkAttachmentDefinition. One without a config refers to a file on each node, and is taken on trust.
pub fn check(json: &str) -> Result<(), Obstacle> {
    let parse = |text| serde_json::from_str::<Value>(text).map_err(|_| Obstacle::Unreadable);
    let object = parse(json)?;
    let Some(config) = object["spec"]["config"].as_str().filter(|text| !text.trim().is_empty()) else { return Ok(()) };
    let config = parse(config)?;
    let plugins = config["plugins"].as_array().map_or(std::slice::from_ref(&config), Vec::as_slice);
    let plugin = plugins.iter().find(|plugin| plugin["ipam"]["type"] == "static").ok_or(Obstacle::NotStatic)?;
    if plugin["capabilities"]["ips"] == true { Ok(()) } else { Err(Obstacle::NoCapability) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_capability_counts_only_on_the_plugin_that_assigns() {
        let (ipam, capabilities) = (json!({"type": "static"}), json!({"ips": true}));
        for (config, expected) in [
            (json!({"ipam": ipam, "capabilities": capabilities}), Ok(())),
            (json!({"plugins": [{"type": "tuning"}, {"ipam": ipam, "capabilities": capabilities}]}), Ok(())),
            (json!({"plugins": [{"ipam": ipam}, {"capabilities": capabilities}]}), Err(Obstacle::NoCapability)),
            (json!({"plugins": [{"ipam": ipam}], "capabilities": capabilities}), Err(Obstacle::NoCapability)),
            (json!({"ipam": {"type": "whereabouts"}, "capabilities": capabilities}), Err(Obstacle::NotStatic)),
        ] {
            assert_eq!(check(&json!({"spec": {"config": config.to_string()}}).to_string()), expected, "{config}");
        }
    }
}
