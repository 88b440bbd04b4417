//! Taking over from KubeMacPool, in the order that docs/migrating.md gives. A webhook that only gives MACs plays it.

use crate::harness::*;

const VM_LABEL: &str = "mutatevirtualmachines.kubemacpool.io";
const POD_LABEL: &str = "mutatepods.kubemacpool.io";
const SHARED: &str = "02:b7:ff:00:00:01";

/// Installs what plays KubeMacPool, which serves until the result is dropped.
async fn start_kubemacpool(bed: &Testbed) -> Result<impl Sized + use<>> {
    bed.api.create(&namespace("kubemacpool-system", json!({}))).await?;
    let range = json!({"RANGE_START": "02:B7:00:00:00:00", "RANGE_END": "02:B7:FF:FF:FF:FF"});
    let name = json!({"name": "kubemacpool-mac-range-config", "namespace": "kubemacpool-system"});
    bed.api.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": name, "data": range})).await?;
    let opt_out = json!({"matchExpressions": [{"key": VM_LABEL, "operator": "NotIn", "values": ["ignore"]}]});
    let selector = json!({"namespaceSelector": opt_out});
    let server = bed.serve_hook("Mutating", "kubemacpool-mutator", mac_only(), selector).await?;
    await_dry_run(bed, &vm("probe", &["default"]), "KubeMacPool serves", |tried| !macs_of(tried).is_empty()).await?;
    Ok(server)
}

/// Creates two VMs with one MAC.
async fn add_twins(bed: &Testbed) -> Result<Vec<Value>> {
    create_all(bed, ["old", "twin"].map(|name| vm_with_mac(name, SHARED))).await
}

/// The pool that an import makes where there are twins.
fn lenient_pool() -> Value {
    merge(mac_pool("kubemacpool", "02:b7:00:00:00:00-02:b7:ff:ff:ff:ff"), json!({"spec": {"duplicates": "Warn"}}))
}

#[test]
fn no_vm_is_stored_without_a_mac_during_the_switch_over() -> Result<()> {
    on_own_cluster(Setup::default(), async |bed| {
        let kubemacpool = start_kubemacpool(bed).await?;
        add_twins(bed).await?;
        let pool = bed.berth(&["import", "kubemacpool"]).await?;
        let advice = ["so this pool says duplicates: Warn", "--set kubemacpool.vms=opt-out"];
        assert!(advice.iter().all(|words| pool.contains(words)), "{pool}");
        // Creates are retried while the webhook starts and the pool becomes Ready. None may be stored bare.
        let done = std::cell::Cell::new(false);
        let creates = async {
            for _ in (0..3000).take_while(|_| !done.get()) {
                bed.api.post(&vm("steady-", &["default"]), "").await?;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            anyhow::Ok(())
        };
        let switch = async {
            bed.install(&quick(json!({}))).await?;
            bed.kubectl(&["apply", "-f", "-"], &pool).await?;
            bed.kubectl(&["wait", "--for=condition=Ready", "macpool/kubemacpool"], "").await?;
            bed.kubectl(&["delete", "mutatingwebhookconfiguration", "kubemacpool-mutator"], "").await?;
            drop(kubemacpool);
            eventually("Berth serves alone", async || bed.api.create(&vm("new", &["default"])).await).await?;
            done.set(true);
            Ok(())
        };
        tokio::try_join!(creates, switch)?;
        let all = bed.api.list("virtualmachines", "").await?;
        let distinct: std::collections::BTreeSet<_> = values_of(&all).into_iter().collect();
        assert!(all.len() > 5 && all.iter().all(|vm| macs_of(vm).len() == 1) && distinct.len() == all.len() - 1);
        bed.await_bound(&values_of(&all)).await?;
        await_metric(&bed.leader().await?, "berth_duplicate_values", 1.0).await
    })
}

#[test]
fn an_import_on_openshift_finds_the_namespace_kubevirts_user_and_the_versions_policy() -> Result<()> {
    with_chart(json!({}), async |bed| {
        bed.api.create(&namespace("openshift-cnv", json!({}))).await?;
        let range = "--from-literal=RANGE_START=02:00:00:00:00:01 --from-literal=RANGE_END=02:00:00:00:00:09";
        bed.shell(&format!("kubectl create configmap -n openshift-cnv kubemacpool-mac-range-config {range}")).await?;
        let service = json!({"url": null, "service": {"namespace": "openshift-cnv", "name": "kubemacpool-service"}});
        bed.serve_hook("Mutating", "kubemacpool-mutator", mac_only(), json!({"clientConfig": service})).await?;
        let user = "--set 'kubevirt.users={system:serviceaccount:openshift-cnv:kubevirt-controller}'";
        let import = async |words: &str, duplicates: &str| {
            let printed = bed.berth(&["import", "kubemacpool"]).await?;
            assert!(printed.contains(user) && printed.contains(words), "{printed}");
            assert_eq!(serde_saphyr::from_str::<Value>(&printed)?["spec"]["duplicates"], duplicates);
            anyhow::Ok(())
        };
        import("version is not to be seen", "Warn").await?;
        let rule = json!({"apiGroups": ["kubevirt.io"], "resources": ["virtualmachines"], "verbs": ["get"]});
        let role = json!({"metadata": {"name": "kubemacpool-manager-role", "namespace": null}, "rules": [rule]});
        bed.api.create(&merge(object("clusterroles", "", Value::Null)?, role)).await?;
        import("older than 0.51", "Deny").await?;
        let image = "--image=quay.io/kubevirt/kubemacpool:v0.51.1";
        bed.shell(&format!("kubectl create deployment -n openshift-cnv kubemacpool-mac-controller-manager {image}"))
            .await?;
        import("This KubeMacPool admits", "Warn").await
    })
}

#[test]
fn the_collision_metric_counts_only_twins_that_run() -> Result<()> {
    with_values(json!({"kubemacpool": {"metrics": true}}), async |bed| {
        bed.add_pool(&lenient_pool()).await?;
        let (twins, leader) = (add_twins(bed).await?, bed.leader().await?);
        await_metric(&leader, "berth_duplicate_values", 1.0).await?;
        assert_eq!(metrics::series(&leader.metrics().await?, "kmp_mac_collisions")?, [0.0; 0]);
        for vm in &twins {
            bed.start_guest(vm).await?;
        }
        await_metric(&leader, &format!(r#"kmp_mac_collisions{{mac="{SHARED}"}}"#), 2.0).await
    })
}

#[test]
fn a_deleted_vm_loses_kubemacpools_finalizer_and_no_other() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&lenient_pool()).await?;
        let finalized = json!({"metadata": {"finalizers": ["k8s.v1.cni.cncf.io/kubeMacPool", "test/keep"]}});
        let old = bed.api.create(&merge(vm_with_mac("old", SHARED), finalized)).await?;
        bed.api.delete(&old).await?;
        let is_freed = |now: &Value| now["metadata"]["finalizers"] == json!(["test/keep"]);
        await_object(bed, &old, "only KubeMacPool's finalizer goes", is_freed).await.map(drop)
    })
}

/// How many MACs a VM and then a pod get in three namespaces: one without labels, and two with these.
async fn macs_given(bed: &Testbed, labels: [Value; 2]) -> Result<Vec<usize>> {
    create_all(bed, ["one", "two"].into_iter().zip(labels).map(|(name, labels)| namespace(name, labels))).await?;
    bed.add_pool(&lenient_pool()).await?;
    let mut counts = Vec::new();
    for object in [vm("x", &["default"]), pod("x", "blue")] {
        for namespace in ["default", "one", "two"] {
            counts.push(macs_of(&bed.api.dry_run(&within(namespace, object.clone())).await?.object()?).len());
        }
    }
    Ok(counts)
}

#[test]
fn by_default_namespaces_opt_vms_out_and_pods_in() -> Result<()> {
    with_berth(async |bed| {
        let labels = [json!({VM_LABEL: "ignore"}), json!({POD_LABEL: "allocate"})];
        assert_eq!(macs_given(bed, labels).await?, [1, 0, 1, 0, 0, 1]);
        Ok(())
    })
}

#[test]
fn the_chart_can_have_namespaces_opt_vms_in_and_pods_out() -> Result<()> {
    with_values(json!({"kubemacpool": {"vms": "opt-in", "pods": "opt-out"}}), async |bed| {
        let labels = [json!({VM_LABEL: "ignore"}), json!({VM_LABEL: "allocate", POD_LABEL: "ignore"})];
        assert_eq!(macs_given(bed, labels).await?, [0, 0, 1, 1, 1, 0]);
        Ok(())
    })
}
