//! Which objects a call is about.

use berth_api::Resource;
use berth_core::Text;

use crate::client::JSON;

/// Some objects of one kind.
#[derive(Clone, Debug)]
pub struct Scope {
    pub resource: Resource,
    /// Empty for all namespaces, and for a kind that has none.
    pub namespace: Text,
    pub(crate) selectors: Vec<(&'static str, String)>,
    pub(crate) metadata_only: bool,
}

impl From<Resource> for Scope {
    fn from(resource: Resource) -> Self {
        Self { resource, namespace: Text::default(), selectors: Vec::new(), metadata_only: false }
    }
}

impl Scope {
    pub fn within(resource: Resource, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..resource.into() }
    }

    pub fn field(self, field: &str, value: &str) -> Self {
        self.compare(field, "=", value)
    }

    /// Leaves out the objects that have any of these values in these fields.
    pub fn without(self, fields: &[(&str, &str)]) -> Self {
        fields.iter().fold(self, |scope, (field, value)| scope.compare(field, "!=", value))
    }

    fn compare(mut self, field: &str, operator: &str, value: &str) -> Self {
        let escaped = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        match self.selectors.iter_mut().find(|(kind, _)| *kind == "fieldSelector") {
            Some((_, selector)) => *selector += &format!(",{field}{operator}{escaped}"),
            None => self.selectors.push(("fieldSelector", format!("{field}{operator}{escaped}"))),
        }
        self
    }

    pub fn named(self, name: &str) -> Self {
        self.field("metadata.name", name)
    }

    pub fn labelled(mut self, (key, value): (&'static str, &'static str)) -> Self {
        self.selectors.push(("labelSelector", format!("{key}={value}")));
        self
    }

    /// Takes a selector as `kubectl -l` does. The API server reads it.
    pub fn selected(mut self, selector: Option<&str>) -> Self {
        self.selectors.extend(selector.map(|text| ("labelSelector", text.to_owned())));
        self
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub(crate) fn accept(&self, form: &str) -> String {
        if self.metadata_only { format!("{JSON};as={form};g=meta.k8s.io;v=v1") } else { JSON.to_owned() }
    }
}
