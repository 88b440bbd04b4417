//! Who holds a value.

use std::fmt;
use std::str::FromStr;

use super::kind::Kind;
use crate::{ParseError, Text, is_dns_label, is_dns_subdomain};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    Exact(Text),
    /// The `generateName` of an object that the API server has yet to name.
    Prefix(Text),
}

/// What the API server keeps of a `generateName`.
pub(crate) fn kept_of(prefix: &str) -> &str {
    prefix.get(..58).unwrap_or(prefix)
}

impl Name {
    pub fn exact(&self) -> Option<&Text> {
        match self {
            Self::Exact(name) => Some(name),
            Self::Prefix(_) => None,
        }
    }

    fn is_valid(&self) -> bool {
        match self {
            Self::Exact(name) => is_dns_subdomain(name),
            Self::Prefix(prefix) => {
                is_dns_subdomain(prefix.trim_end_matches(['-', '.'])) && prefix.len() <= crate::limits::MAX_NAME
            }
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Prefix(prefix) => write!(f, "{prefix}*"),
        }
    }
}

/// What makes two holders the same one. The UID is no part of it, so a dead namesake is no conflict.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HolderKey {
    pub namespace: Text,
    pub kind: Kind,
    pub name: Name,
}

impl HolderKey {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), kind, name: Name::Exact(name.into()) }
    }

    /// The least key of those in this namespace that have this kind and a name starting with `prefix`.
    pub(crate) fn first(namespace: &str, kind: Option<Kind>, prefix: &str) -> Self {
        Self::new(kind.unwrap_or(Kind::new("")), namespace, prefix)
    }

    /// Whether it has a name that the `nameless` holder could have got.
    pub(crate) fn is_named_after(&self, nameless: &Self) -> bool {
        let (Name::Exact(name), Name::Prefix(prefix)) = (&self.name, &nameless.name) else { return false };
        (&self.namespace, &self.kind) == (&nameless.namespace, &nameless.kind) && name.starts_with(kept_of(prefix))
    }

    /// The object that would keep values for a holder of this name, and the holder's ordinal in it: `db` and 0 for
    /// `db-0`.
    pub fn keeper(&self) -> Option<(Self, u32)> {
        let (kind, (name, ordinal)) = (self.kind.keeper()?, self.name.exact()?.rsplit_once('-')?);
        Some((Self::new(kind, &self.namespace, name), ordinal.parse().ok()?))
    }
}

impl fmt::Display for HolderKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    pub kind: Kind,
    pub namespace: Text,
    pub name: Name,
    pub uid: Option<Text>,
}

impl Holder {
    pub fn key(&self) -> HolderKey {
        HolderKey { namespace: self.namespace.clone(), kind: self.kind.shared(), name: self.name.clone() }
    }

    pub(crate) fn has_key(&self, key: &HolderKey) -> bool {
        self.name == key.name && self.namespace == key.namespace && self.kind.shared() == key.kind
    }

    /// Whether both are the same named holder. Two nameless ones never are.
    pub fn is(&self, other: &Self) -> bool {
        self.name.exact().is_some()
            && self.name == other.name
            && self.namespace == other.namespace
            && self.kind.shared() == other.kind.shared()
    }

    /// The holder as users of a namespace may know it. One in another namespace stays unnamed.
    pub fn told_to(&self, namespace: &str) -> String {
        if self.namespace == namespace {
            format!("{} \"{}\"", self.kind, self.name)
        } else {
            "an object in another namespace".to_owned()
        }
    }

    /// Whether an object can have this name. No read could ever confirm that one with another name is absent.
    pub fn is_valid(&self) -> bool {
        is_dns_label(&self.namespace) && self.name.is_valid()
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.kind, self.namespace, self.name)
    }
}

impl FromStr for Holder {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let read = || {
            let (kind, rest) = text.split_once('/')?;
            let (namespace, name) = rest.split_once('/')?;
            let name =
                name.strip_suffix('*').map_or_else(|| Name::Exact(name.into()), |prefix| Name::Prefix(prefix.into()));
            let holder = Self { kind: Kind(kind.into()), namespace: namespace.into(), name, uid: None };
            (holder.is_valid() && kind.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some(holder)
        };
        read().ok_or_else(|| ParseError::new(text, "a holder such as Pod/default/web"))
    }
}
