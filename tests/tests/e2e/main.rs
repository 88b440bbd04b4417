//! End-to-end tests. Each has a real control plane to itself while it runs, and most have Berth installed by its chart.
#![cfg(test)]

mod addresses;
mod adoption;
mod bad_input;
mod certificates;
mod chart;
mod claims;
mod commands;
mod controllers;
mod cooling;
mod copies;
mod damage;
mod failures;
mod faults;
mod guest_network;
mod kubemacpool;
mod kubevirt;
mod limits;
mod machine_addresses;
mod monitoring;
mod moves;
mod net_convert;
mod netlink;
mod other_kinds;
mod outage;
mod placement;
mod pods;
mod pools;
mod processes;
mod rendering;
mod replacement;
mod rollback;
mod routes;
mod stored;
mod supplied;
mod templates;
mod tenants;
mod unexpected;
mod uniqueness;
mod updates;
mod wire;
mod zones;

use berth_testbed::harness;
