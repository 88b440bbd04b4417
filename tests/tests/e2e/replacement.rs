//! What Berth does about a Machine that has failed in its domain.

use crate::harness::*;

fn granting(right: &str) -> Value {
    json!({"rights": {right: true}})
}

/// Runs a test with the right to replace, and a pool that says to, with more in its spec.
fn replacing(more: Value, test: impl AsyncFnOnce(&Testbed, &Value) -> Result<()>) -> Result<()> {
    with_values(granting("replace"), async |bed| {
        test(bed, &bed.add_pool(&machine_pool(merge(json!({"onFailure": "Replace"}), more))).await?).await
    })
}

/// A Cluster with three domains, and a Machine that is in the first.
async fn placed_in_a(bed: &Testbed, name: &str, make: impl Fn(&Value) -> Value) -> Result<(Value, Value)> {
    let cluster = bed.add_cluster("v1beta2", name, &ZONES[..1]).await?;
    let worker = bed.add_placed(&make(&cluster), "zone-a").await?;
    Ok((bed.set_domains(&cluster, &ZONES).await?, worker))
}

/// The same, with the Machine `first` of a MachineSet, which has failed.
async fn failed_in_a(bed: &Testbed) -> Result<(Value, Value)> {
    let (cluster, first) = placed_in_a(bed, "prod", |cluster| machine(cluster, "workers", "first")).await?;
    Ok((cluster, bed.break_machine(&first).await?))
}

/// Checks that Berth gives this reason for leaving the Machine, and does leave it.
async fn held_back(bed: &Testbed, machine: &Value, why: &str) -> Result<()> {
    await_saying(bed, "NotReplaced", name_of(machine), why).await?;
    bed.api.reread(machine).await?.object().map(drop)
}

/// Returns a Cluster with two Machines in each zone, and the two in `zone-a`, which alone are not provisioned.
async fn two_stuck_in_a(bed: &Testbed) -> Result<(Value, Vec<Value>)> {
    let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
    await_choice(bed, &machine(&cluster, "workers", "probe"), Some("zone-a")).await?;
    let all = create_all(bed, machines(&cluster, "workers", 6)).await?;
    let (stuck, fine): (Vec<_>, Vec<_>) = all.into_iter().partition(|worker| zone_of(worker).unwrap() == "zone-a");
    futures::future::try_join_all(fine.iter().map(|worker| bed.bring_up(worker))).await?;
    Ok((cluster, stuck))
}

#[test]
fn a_machine_that_times_out_is_deleted_and_its_successor_goes_elsewhere() -> Result<()> {
    replacing(json!({"provisionTimeout": "2s"}), async |bed, _| {
        let (cluster, stuck) = two_stuck_in_a(bed).await?;
        bed.bootstrap(&stuck[0]).await?;
        await_gone(bed, &stuck[0]).await?;
        await_saying(bed, "Deleted", name_of(&stuck[0]), r#"after failing in "zone-a""#).await?;
        let successor = bed.api.create(&machine(&cluster, "workers", "successor")).await?;
        assert_ne!(zone_of(&successor).unwrap(), "zone-a");
        await_saying(bed, "Placed", "successor", r#""zone-a" is cooling down"#).await?;
        bed.await_bound(&values_of(&bed.api.list("machines", "").await?)).await
    })
}

#[test]
fn a_machine_that_fails_while_no_reconciler_runs_is_replaced_as_part_of_the_same_failure() -> Result<()> {
    replacing(json!({}), async |bed, _| {
        let (cluster, stuck) = two_stuck_in_a(bed).await?;
        bed.break_machine(&stuck[0]).await?;
        await_gone(bed, &stuck[0]).await?;
        let second = bed.api.create(&machine(&cluster, "workers", "second")).await?;
        bed.stop_leader().await?;
        bed.break_machine(&stuck[1]).await?;
        bed.start_pods().await?;
        await_gone(bed, &stuck[1]).await?;
        let third = bed.api.create(&machine(&cluster, "workers", "third")).await?;
        assert_eq!(per_zone(&[second, third], ZONES), [0, 1, 1]);
        await_cooling(bed, &["prod zone-a 1"]).await
    })
}

#[test]
fn a_replacement_waits_until_the_chart_grants_the_right() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&machine_pool(json!({"onFailure": "Replace"}))).await?;
        let (_, first) = failed_in_a(bed).await?;
        held_back(bed, &first, "Berth lacks the right").await?;
        bed.release("upgrade", &quick(granting("replace"))).await?;
        await_gone(bed, &first).await
    })
}

#[test]
fn a_replacement_waits_until_there_is_budget_for_it() -> Result<()> {
    replacing(json!({"maxReplacements": 1}), async |bed, pool| {
        let (cluster, first) = failed_in_a(bed).await?;
        await_gone(bed, &first).await?;
        let second = bed.break_machine(&bed.api.create(&machine(&cluster, "workers", "second")).await?).await?;
        held_back(bed, &second, "has had the 1 replacements").await?;
        bed.edit_pool(pool, json!({"maxReplacements": 2})).await?;
        await_gone(bed, &second).await
    })
}

#[test]
fn a_replacement_waits_until_the_cluster_has_another_domain() -> Result<()> {
    replacing(json!({}), async |bed, _| {
        let cluster = bed.add_cluster("v1beta2", "prod", &ZONES[..1]).await?;
        let worker = bed.break_machine(&bed.add_placed(&machine(&cluster, "workers", "own"), "zone-a").await?).await?;
        held_back(bed, &worker, "no other domain is eligible").await?;
        bed.set_domains(&cluster, &ZONES).await?;
        await_gone(bed, &worker).await
    })
}

#[test]
fn a_machine_that_is_not_berths_to_delete_stays_and_is_told_why() -> Result<()> {
    replacing(json!({}), async |bed, _| {
        let typed = |cluster: &Value| pinned("zone-a", machine(cluster, "typed", "typed"));
        let vendor =
            |cluster: &Value| annotated(machine(cluster, "vendor", "vendor"), "cluster.x-k8s.io/vm-create-failed", "");
        let (_, served) = placed_in_a(bed, "served", |cluster| machine(cluster, "served", "served")).await?;
        let guards = [
            (bed.provision(&served).await?, "it was provisioned"),
            (placed_in_a(bed, "typed", typed).await?.1, "Berth did not place it"),
            (placed_in_a(bed, "lone", |cluster| lone_machine(cluster, "lone")).await?.1, "no MachineSet owns it"),
            (placed_in_a(bed, "vendor", vendor).await?.1, "its provider moves it"),
        ];
        futures::future::try_join_all(guards.iter().map(|(worker, _)| bed.break_machine(worker))).await?;
        await_gone(bed, &failed_in_a(bed).await?.1).await?;
        for (worker, why) in &guards {
            held_back(bed, worker, why).await?;
        }
        Ok(())
    })
}

/// Has the API server refuse each delete of a Machine that does not name its UID and version.
async fn allow_only_exact_deletes(bed: &Testbed, probe: &Value) -> Result<()> {
    let rule = json!({
        "apiGroups": ["cluster.x-k8s.io"], "apiVersions": ["*"], "resources": ["machines"], "operations": ["DELETE"],
    });
    let exact = ["uid", "resourceVersion"].map(
        |field| json!({"expression": format!("request.options.preconditions.{field} == oldObject.metadata.{field}")}),
    );
    for (kind, spec) in [
        ("ValidatingAdmissionPolicy", json!({"matchConstraints": {"resourceRules": [rule]}, "validations": exact})),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": "exact", "validationActions": ["Deny"]})),
    ] {
        let head =
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "exact"}});
        bed.kubectl(&["create", "-f", "-"], &merge(head, json!({"spec": spec})).to_string()).await?;
    }
    let path = format!("/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines/{}?dryRun=All", name_of(probe));
    eventually("only exact deletes pass", async || bed.api.call("DELETE", &path, None).await?.refused(422, "exact"))
        .await
}

/// So a Machine that comes up at that moment stays. The API server is a second late in dropping a policy, so the test
/// has its own.
#[test]
fn the_delete_names_the_uid_and_version_that_were_judged() -> Result<()> {
    let setup = Setup { crds: &["clusters", "machines"], ..Setup::default() };
    on_own_berth(setup, granting("replace"), async |bed| {
        bed.add_pool(&machine_pool(json!({"onFailure": "Replace"}))).await?;
        let (_, worker) = placed_in_a(bed, "prod", |cluster| machine(cluster, "workers", "own")).await?;
        allow_only_exact_deletes(bed, &worker).await?;
        await_gone(bed, &bed.break_machine(&worker).await?).await
    })
}

/// Plays a MachineSet that keeps two Machines, and a provider that fails every one, until both are held back for this
/// reason and for four seconds more. `meanwhile` runs at each turn. Returns how many Machines were made.
async fn total_outage(bed: &Testbed, why: &str, meanwhile: impl AsyncFn() -> Result<()>) -> Result<usize> {
    let (cluster, made) = (bed.add_cluster("v1beta2", "prod", &ZONES).await?, std::cell::Cell::new(0));
    await_choice(bed, &machine(&cluster, "workers", "probe"), Some("zone-a")).await?;
    let play = async || {
        meanwhile().await?;
        let mut all = bed.api.list("machines", "").await?;
        while all.len() < 2 {
            all.push(bed.break_machine(&bed.api.create(&machine(&cluster, "workers", "workers-")).await?).await?);
            made.set(made.get() + 1);
        }
        anyhow::Ok(all)
    };
    let held = async || {
        for worker in play().await? {
            ensure!(bed.api.events("NotReplaced", name_of(&worker)).await?.concat().contains(why));
        }
        Ok(())
    };
    eventually(why, held).await?;
    never_within(4, "the cluster could not be played", async || play().await.map(drop)).await?;
    Ok(made.get())
}

#[test]
fn in_a_total_outage_deletes_stop_once_every_domain_is_cooling() -> Result<()> {
    replacing(json!({}), async |bed, _| {
        let made = total_outage(bed, "no other domain is eligible", async || Ok(())).await?;
        assert!(made <= 4, "{made} Machines were made");
        assert_eq!(cooling(bed).await?.len(), 3);
        Ok(())
    })
}

#[test]
fn in_a_total_outage_the_budget_stops_deletes_even_if_domains_are_forgiven_at_once() -> Result<()> {
    replacing(json!({"maxReplacements": 4}), async |bed, pool| {
        let forgive = async || bed.api.set_status(pool, json!({"cooling": null})).await.map(drop);
        assert_eq!(total_outage(bed, "has had the 4 replacements", forgive).await?, 6);
        Ok(())
    })
}

#[test]
fn a_machine_goes_only_if_its_successor_would_land_elsewhere() -> Result<()> {
    replacing(json!({"coolDown": "1s", "priority": 1, "domains": [{"name": "zone-a"}]}), async |bed, first| {
        let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
        let spare = json!({"kinds": ["Machine"], "domains": [{"name": "zone-c"}]});
        bed.add_pool(&pool("DomainPool", "spare", spare)).await?;
        let failed = create_all(bed, machines(&cluster, "workers", 3)).await?;
        for worker in &failed {
            held_back(bed, &bed.break_machine(worker).await?, "no other domain is eligible").await?;
        }

        // By now the cooling has run out, and there is room for one successor.
        await_metric(&bed.leader().await?, "berth_domain_cooling", 0.0).await?;
        bed.edit_pool(first, json!({"domains": [{"name": "zone-a"}, {"name": "zone-b", "capacity": 1}]})).await?;
        let one_gone = async || {
            ensure!(bed.api.list("machines", "").await?.len() == 2);
            Ok(())
        };
        eventually("one is deleted", one_gone).await?;
        never_within(5, "more were deleted than there is room for", one_gone).await?;
        bed.api.create(&machine(&cluster, "others", "successor")).await?;
        await_saying(bed, "Placed", "successor", r#""zone-a" is cooling down"#).await
    })
}

#[test]
fn remediate_asks_cluster_api_and_deletes_nothing() -> Result<()> {
    with_values(granting("remediate"), async |bed| {
        bed.add_pool(&machine_pool(json!({"onFailure": "Remediate"}))).await?;
        let (_, worker) = placed_in_a(bed, "prod", |cluster| machine(cluster, "prod", "worker")).await?;
        bed.break_machine(&worker).await?;
        await_saying(bed, "Remediated", "worker", "MachineHealthCheck").await?;
        assert_eq!(
            bed.api.reread(&worker).await?.object()?["metadata"]["annotations"]["cluster.x-k8s.io/remediate-machine"],
            ""
        );
        await_metric(&bed.leader().await?, r#"berth_domain_replacements_total{action="remediated""#, 1.0).await
    })
}
