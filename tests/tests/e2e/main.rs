//! End-to-end tests. Each has a real control plane of its own, and most install Berth with its chart.
#![cfg(test)]

mod addresses;
mod adoption;
mod bad_input;
mod certificates;
mod chart;
mod claims;
mod commands;
mod damage;
mod failures;
mod faults;
mod kubemacpool;
mod kubevirt;
mod limits;
mod monitoring;
mod other_kinds;
mod outage;
mod placement;
mod pods;
mod pools;
mod processes;
mod replacement;
mod rollback;
mod routes;
mod stored;
mod supplied;
mod tenants;
mod uniqueness;
mod updates;
mod wire;

use berth_testbed::harness;
