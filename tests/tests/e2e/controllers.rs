//! Pods that the real StatefulSet and Deployment controllers make.

use crate::harness::*;

fn controller(kind: &str, name: &str, replicas: u32) -> Value {
    let template =
        labelled(json!({"metadata": {"annotations": {MULTUS: "blue"}}, "spec": plain_pod("")["spec"]}), "app", name);
    let mut spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    if kind == "StatefulSet" {
        spec["podManagementPolicy"] = "Parallel".into();
    }
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata(name), "spec": spec})
}

/// Waits until there are this many pods, none of them among `gone`. Returns them in order of name.
async fn await_pods(bed: &Testbed, count: usize, gone: &[Value]) -> Result<Vec<Value>> {
    let settled = async || {
        let pods = bed.api.list("pods", "default").await?;
        let lingers = |pod: &Value| gone.iter().any(|old| old["metadata"]["uid"] == pod["metadata"]["uid"]);
        ensure!(pods.len() == count && !pods.iter().any(lingers), "there are {}", pods.len());
        Ok(pods)
    };
    eventually(&format!("there are {count} pods"), settled).await
}

async fn scale(bed: &Testbed, controller: &Value, replicas: u32) -> Result<Value> {
    bed.api.patch(controller, &json!({"spec": {"replicas": replicas}})).await
}

/// Returns a StatefulSet and its two pods, which fill a MacPool and an IpPool. The IpPool has `more` in its spec.
async fn two_ordinals(bed: &Testbed, more: Value) -> Result<(Value, Vec<Value>)> {
    bed.start_controllers()?;
    let macs = merge(macs(2), json!({"spec": {"networks": ["*/blue"]}}));
    bed.add_pools([macs, ip_pool("blue", "192.0.2.0/30", more)]).await?;
    let set = bed.api.create(&controller("StatefulSet", "db", 2)).await?;
    let pods = await_pods(bed, 2, &[]).await?;
    assert_eq!(values_of(&pods).len(), 4);
    bed.await_bound(&values_of(&pods)).await?;
    assert!(bed.lines().await?.iter().all(|line| line.holder.starts_with("StatefulSet/default/db-")));
    Ok((set, pods))
}

#[test]
fn a_stateful_sets_pod_gets_its_predecessors_values_in_a_full_pool() -> Result<()> {
    with_berth(async |bed| {
        let (_, first) = two_ordinals(bed, json!({})).await?;
        bed.api.delete(&first[0]).await?;
        assert_eq!(values_of(&await_pods(bed, 2, &first[..1]).await?), values_of(&first));
        Ok(())
    })
}

#[test]
fn a_stateful_set_keeps_its_values_through_a_scale_to_zero_until_it_is_deleted() -> Result<()> {
    with_berth(async |bed| {
        let (set, first) = two_ordinals(bed, json!({})).await?;
        scale(bed, &set, 0).await?;
        await_pods(bed, 0, &[]).await?;
        stays_bound(bed, &values_of(&first)).await?;
        audit(bed).await?;
        bed.api.try_create(&pod("other", "blue")).await?.refused(403, "is full")?;
        scale(bed, &set, 2).await?;
        assert_eq!(values_of(&await_pods(bed, 2, &[]).await?), values_of(&first));
        bed.api.delete(&set).await?;
        bed.await_empty().await
    })
}

#[test]
fn a_pool_can_free_an_ordinals_values_on_scale_down() -> Result<()> {
    with_berth(async |bed| {
        let (set, pods) = two_ordinals(bed, json!({"statefulSetRelease": "OnScaleDown"})).await?;
        scale(bed, &set, 1).await?;
        // The second pod's MAC is of the other pool, and stays.
        bed.await_bound(&values_of(&pods)[..3]).await
    })
}

#[test]
fn a_deployments_pods_that_a_quota_refuses_leak_nothing() -> Result<()> {
    with_berth(async |bed| {
        bed.start_controllers()?;
        bed.add_pool(&blue_pool()).await?;
        let quota = bed.api.create(&quota("few", &json!({"pods": "3"}))).await?;
        await_object(bed, &quota, "the quota is counted", |now| now["status"]["used"]["pods"] == "0").await?;
        let deployment = bed.api.create(&controller("Deployment", "web", 5)).await?;
        let pods = await_pods(bed, 3, &[]).await?;
        await_event(bed, "RolledBack", text(&pods[0]["metadata"]["generateName"])?.trim_end_matches('-')).await?;
        scale(bed, &deployment, 3).await?;
        let values = values_of(&await_pods(bed, 3, &[]).await?);
        assert_eq!(values.iter().collect::<std::collections::BTreeSet<_>>().len(), 3);
        bed.await_bound(&values).await?;
        bed.api.delete(&deployment).await?;
        bed.await_empty().await
    })
}
