//! A guest's cloud-init volumes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_core::Text;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::kinds::cloud_init::Format;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Volume {
    pub name: Text,
    cloud_init_no_cloud: Option<Box<Source>>,
    cloud_init_config_drive: Option<Box<Source>>,
    secret: Option<Labelled>,
    config_map: Option<Labelled>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Labelled {
    volume_label: Option<Text>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Source {
    user_data: Option<String>,
    user_data_base64: Option<String>,
    network_data: Option<String>,
    network_data_base64: Option<String>,
    network_data_secret_ref: Option<IgnoredAny>,
}

impl Volume {
    pub fn field(format: Format) -> &'static str {
        match format {
            Format::NoCloud => "cloudInitNoCloud",
            Format::ConfigDrive => "cloudInitConfigDrive",
        }
    }

    /// Whether it is a Secret or a ConfigMap with a label by which cloud-init takes it for its own disk.
    pub fn is_labelled_for_cloud_init(&self) -> bool {
        let mut labels = self.secret.iter().chain(&self.config_map).flat_map(|source| &source.volume_label);
        labels.any(|label| label.eq_ignore_ascii_case("cidata") || label.eq_ignore_ascii_case("config-2"))
    }

    pub fn source(&self) -> Option<(Format, &Source)> {
        let no_cloud = self.cloud_init_no_cloud.as_deref().map(|source| (Format::NoCloud, source));
        no_cloud.or(self.cloud_init_config_drive.as_deref().map(|source| (Format::ConfigDrive, source)))
    }
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// KubeVirt skips the line breaks that the `base64` command puts in.
fn inline(plain: &Option<String>, base64: &Option<String>) -> Option<String> {
    let decoded = || String::from_utf8(STANDARD.decode(given(base64)?.replace(['\r', '\n'], "")).ok()?).ok();
    given(plain).map(str::to_owned).or_else(decoded)
}

impl Source {
    pub fn has_network_data(&self) -> bool {
        given(&self.network_data).or(given(&self.network_data_base64)).is_some()
            || self.network_data_secret_ref.is_some()
    }

    pub fn inline_network_data(&self) -> Option<String> {
        inline(&self.network_data, &self.network_data_base64)
    }

    pub fn inline_user_data(&self) -> Option<String> {
        inline(&self.user_data, &self.user_data_base64)
    }
}
