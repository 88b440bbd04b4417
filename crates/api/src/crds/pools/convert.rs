//! Checks a pool's spec and turns it into the form that decisions use.

use std::time::Duration;

use berth_core::{
    AddressRules, AddressSource, Addresses, Delivery, Domain, Domains, Duplicates, FailurePolicy, Family, FieldError,
    FreeCount, Health, MAX_DOMAIN_LENGTH, OnFailure, Operator, Pool, PoolKind, Requirement, Selector, Settings,
    Strategy, Text, is_label_value, quote,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::spec::*;
use crate::kinds::capi;
use crate::kinds::kubevirt::VM;
use crate::kinds::pod::POD;
use crate::meta::Meta;

fn selector(field: &str, selector: Option<&LabelSelector>) -> Result<Selector, FieldError> {
    let Some(selector) = selector else { return Ok(Selector::default()) };
    let labels = selector.match_labels.iter().flatten();
    let labels =
        labels.map(|(key, value)| Ok(Requirement { key: key.into(), operator: Operator::In(vec![value.into()]) }));
    let expressions = selector.match_expressions.iter().flatten().enumerate().map(|(at, expression)| {
        let values: Vec<Text> = expression.values.iter().flatten().map(Text::from).collect();
        let operator = match (expression.operator.as_str(), values.is_empty()) {
            ("In", false) => Operator::In(values),
            ("NotIn", false) => Operator::NotIn(values),
            ("Exists", true) => Operator::Exists,
            ("DoesNotExist", true) => Operator::DoesNotExist,
            _ => {
                let why = "must be In or NotIn with values, or Exists or DoesNotExist without";
                return Err(FieldError::new(format!("spec.{field}.matchExpressions[{at}]"), why));
            }
        };
        Ok(Requirement { key: expression.key.as_str().into(), operator })
    });
    labels.chain(expressions).collect::<Result<_, _>>().map(Selector)
}

fn pool<T>(kind: PoolKind, meta: &Meta, common: &Common, gives: T) -> Result<Pool<T>, FieldError> {
    if meta.name == "none" {
        return Err(FieldError::new(
            "metadata.name",
            "\"none\" is how a workload asks for no pool; choose another name",
        ));
    }
    Ok(Pool {
        created: meta.creation_timestamp.as_ref().map_or(i64::MAX, |time| time.0.as_second()),
        paused: common.paused.unwrap_or(false),
        priority: common.priority.unwrap_or(0),
        selector: selector("selector", common.selector.as_ref())?,
        namespaces: selector("namespaceSelector", common.namespace_selector.as_ref())?,
        ..Pool::new(kind, &meta.name, gives)
    })
}

fn rules(spec: &AddressSpec) -> AddressRules<'_> {
    AddressRules {
        ranges: &spec.ranges,
        exclude: &spec.exclude,
        request_only: &spec.request_only,
        networks: &spec.networks,
    }
}

/// `None` for no time at all.
fn retention(text: Option<&str>) -> Result<Option<Duration>, FieldError> {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else { return Ok(None) };
    let why = || {
        FieldError::new("spec.retain", format!("{} is not a time of up to 10 years, such as 24h or 7d", quote(text)))
    };
    let time = humantime::parse_duration(text).ok().filter(|time| time.as_secs() <= 3653 * 86_400).ok_or_else(why)?;
    Ok(Some(time).filter(|time| !time.is_zero()))
}

fn with_policy(gives: Addresses, spec: &AddressSpec) -> Result<Addresses, FieldError> {
    Ok(Addresses {
        retain: retention(spec.retain.as_deref())?.map(|time| (VM.holder.clone(), time)),
        max_per_namespace: spec.max_per_namespace,
        duplicates: if matches!(spec.duplicates, Some(DuplicatesSpec::Warn)) {
            Duplicates::Warn
        } else {
            Duplicates::Deny
        },
        release_on_scale_down: matches!(spec.stateful_set_release, Some(ReleaseSpec::OnScaleDown)),
        ..gives
    })
}

fn domain(field: String, name: &str) -> Result<Text, FieldError> {
    let fits = (1..=MAX_DOMAIN_LENGTH).contains(&name.len()) && name == name.trim() && !name.contains(char::is_control);
    let why = || {
        format!(
            "{} is not a domain: it must have 1 to {MAX_DOMAIN_LENGTH} characters, and no space at an end",
            quote(name)
        )
    };
    fits.then(|| name.into()).ok_or_else(|| FieldError::new(field, why()))
}

pub(super) fn macs(meta: &Meta, spec: &MacPoolSpec) -> Result<Pool<Addresses>, FieldError> {
    pool(PoolKind::Mac, meta, &spec.common, with_policy(Addresses::macs(rules(&spec.addresses))?, &spec.addresses)?)
}

pub(super) fn ips(meta: &Meta, spec: &IpPoolSpec) -> Result<Pool<Addresses>, FieldError> {
    let gateway = spec.gateway.as_deref().filter(|text| !text.is_empty());
    let zone = spec.domain.as_deref().filter(|text| !text.is_empty());
    let ranges = Addresses::ips(rules(&spec.addresses), &spec.space, spec.prefix, gateway)?;
    let dns = spec.dns.clone().unwrap_or_default();
    let settings = Settings {
        dns_servers: &dns.servers,
        dns_search: &dns.search,
        routes: &Vec::from_iter(spec.routes.iter().map(|route| (&*route.to, route.via.as_deref()))),
        mtu: spec.mtu,
        cloud_init: spec.cloud_init.unwrap_or(false),
    };
    let gives = Addresses {
        subnets: ranges.subnets.clone().with(settings)?,
        domain: zone.map(|name| domain("spec.domain".into(), name)).transpose()?,
        delivery: match spec.delivery {
            None | Some(DeliverySpec::Multus) => Delivery::Multus,
            Some(DeliverySpec::Calico) => Delivery::Calico,
            Some(DeliverySpec::KubeOvn) => Delivery::KubeOvn,
            Some(DeliverySpec::NeonVm) => Delivery::NeonVm,
        },
        default_route: spec.default_route.unwrap_or(false),
        ..with_policy(ranges, &spec.addresses)?
    };
    let is_neon = gives.delivery == Delivery::NeonVm;
    let unused = match () {
        () if gives.delivery == Delivery::Multus => None,
        () if gives.default_route || !gives.networks.is_empty() => Some("networks and defaultRoute do not apply"),
        () if gives.subnets.has_settings() => Some("dns, routes, mtu and cloudInit do not apply"),
        () if is_neon && gives.domain.is_some() => Some("domain does not apply"),
        () if is_neon && gives.family() != Some(Family::V4) => Some("the ranges must be IPv4"),
        () => None,
    };
    if let Some(unused) = unused {
        let to = if is_neon { "NeonVM's status" } else { "the primary network" };
        return Err(FieldError::new("spec.delivery", format!("is to {to}, so {unused}")));
    }
    if gives.default_route && gateway.is_none() {
        return Err(FieldError::new("spec.defaultRoute", "needs spec.gateway"));
    }
    pool(PoolKind::Ip, meta, &spec.common, gives)
}

fn time(field: &str, text: Option<&str>, default: Duration) -> Result<Duration, FieldError> {
    let Some(text) = text else { return Ok(default) };
    let time = humantime::parse_duration(text).ok().filter(|time| (1..=30 * 86_400).contains(&time.as_secs()));
    time.ok_or_else(|| FieldError::new(field, format!("{} is not a time between 1s and 30d, such as 10m", quote(text))))
}

fn policy(spec: &DomainPoolSpec) -> Result<FailurePolicy, FieldError> {
    let default = FailurePolicy::default();
    Ok(FailurePolicy {
        provision_timeout: time("spec.provisionTimeout", spec.provision_timeout.as_deref(), default.provision_timeout)?,
        cool_down: time("spec.coolDown", spec.cool_down.as_deref(), default.cool_down)?,
        on_failure: match spec.on_failure {
            None | Some(OnFailureSpec::Report) => OnFailure::Report,
            Some(OnFailureSpec::Remediate) => OnFailure::Remediate,
            Some(OnFailureSpec::Replace) => OnFailure::Replace,
        },
        max_replacements: spec.max_replacements.unwrap_or(default.max_replacements),
        terminal_codes: spec.terminal_error_codes.clone().unwrap_or(default.terminal_codes),
    })
}

pub(super) fn domains(
    meta: &Meta,
    spec: &DomainPoolSpec,
    health: Health,
    counts: Vec<FreeCount>,
) -> Result<Pool<Domains>, FieldError> {
    if spec.kinds.is_empty() {
        return Err(FieldError::new("spec.kinds", "is empty; name at least one kind"));
    }
    let kind = |kind: &KindSpec| match kind {
        KindSpec::Machine => capi::MACHINE.holder.clone(),
        KindSpec::VirtualMachine => VM.holder.clone(),
        KindSpec::Pod => POD.holder.clone(),
    };
    let kinds: Vec<_> = spec.kinds.iter().map(kind).collect();
    let listed = spec.domains.iter().enumerate().map(|(at, DomainSpec { name, capacity, cordoned })| {
        let field = format!("spec.domains[{at}].name");
        if spec.domains[..at].iter().any(|other| other.name == *name) {
            return Err(FieldError::new(field, format!("{} is listed twice", quote(name))));
        }
        if kinds.iter().any(|kind| *kind != capi::MACHINE.holder) && !is_label_value(name) {
            let why = format!("{} is not a zone: it must be a label value of 1 to 63 characters", quote(name));
            return Err(FieldError::new(field, why));
        }
        Ok(Domain { name: domain(field, name)?, capacity: *capacity, cordoned: cordoned.unwrap_or(false) })
    });
    let listed = listed.collect::<Result<_, _>>()?;
    let strategy = match spec.strategy {
        None | Some(StrategySpec::Spread) => Strategy::Spread,
        Some(StrategySpec::MostFreeAddresses) => Strategy::MostFreeAddresses,
    };
    let address_source = match spec.free_addresses_from {
        None | Some(AddressSourceSpec::IpPools) => AddressSource::IpPools,
        Some(_) if strategy == Strategy::MostFreeAddresses && kinds.contains(&capi::MACHINE.holder) => {
            AddressSource::Cloud
        }
        Some(_) => {
            let why = "CloudStack needs strategy: MostFreeAddresses, and Machine among the kinds";
            return Err(FieldError::new("spec.freeAddressesFrom", why));
        }
    };
    let gives = Domains { kinds, listed, strategy, address_source, counts, policy: policy(spec)?, health };
    pool(PoolKind::Domain, meta, &spec.common, gives)
}
