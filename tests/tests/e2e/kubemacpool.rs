//! Taking over from KubeMacPool, in the order that docs/migrating.md gives. A webhook that only gives MACs plays it.

use crate::harness::*;

const VM_LABEL: &str = "mutatevirtualmachines.kubemacpool.io";
const POD_LABEL: &str = "mutatepods.kubemacpool.io";

#[test]
fn no_vm_is_stored_without_a_mac_during_the_switch_over() -> Result<()> {
    on_cluster(Setup::default(), async |bed| {
        for (name, labels) in [
            ("kubemacpool-system", json!({})),
            ("out", json!({VM_LABEL: "ignore"})),
            ("in", json!({POD_LABEL: "allocate"})),
        ] {
            bed.api.create(&namespace(name, labels)).await?;
        }
        let range = json!({"RANGE_START": "02:B7:00:00:00:00", "RANGE_END": "02:B7:FF:FF:FF:FF"});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kubemacpool-mac-range-config"}, "data": range});
        bed.api.create(&within("kubemacpool-system", map)).await?;
        let selector = json!({"namespaceSelector": {"matchExpressions": [{"key": VM_LABEL, "operator": "NotIn", "values": ["ignore"]}]}});
        let kubemacpool = bed.serve_hook("Mutating", "kubemacpool-mutator", mac_only(), selector).await?;
        let serving = async || {
            ensure!(!macs_of(&bed.api.post(&vm("probe", &["default"]), "?dryRun=All").await?.object()?).is_empty());
            Ok(())
        };
        eventually("KubeMacPool serves", serving).await?;
        let finalized = json!({"metadata": {"finalizers": ["k8s.v1.cni.cncf.io/kubeMacPool", "test/keep"]}});
        let old = create_all(
            bed,
            [merge(vm_with_mac("old", "02:b7:ff:00:00:01"), finalized), vm_with_mac("twin", "02:b7:ff:00:00:01")],
        )
        .await?;

        let pool = bed.berth(&["import", "kubemacpool"]).await?;
        assert!(
            pool.contains("so this pool says duplicates: Warn") && pool.contains("--set kubemacpool.vms=opt-out"),
            "{pool}"
        );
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
            bed.install(&quick(json!({"kubemacpool": {"metrics": true}}))).await?;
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

        let leader = bed.leader().await?;
        await_metric(&leader, "berth_duplicate_values", 1.0).await?;
        assert_eq!(leader.metric("kmp_mac_collisions").await?, 0.0);
        for vm in &old {
            bed.start_guest(vm).await?;
        }
        await_metric(&leader, r#"kmp_mac_collisions{mac="02:b7:ff:00:00:01"}"#, 2.0).await?;
        bed.api.delete(&old[0]).await?;
        await_object(bed, &old[0], "only KubeMacPool's finalizer goes", |now| {
            now["metadata"]["finalizers"] == json!(["test/keep"])
        })
        .await?;

        let gets_macs = async || {
            let mut results = Vec::new();
            for object in [vm("x", &["default"]), pod("x", "blue")] {
                for namespace in ["default", "out", "in"] {
                    results.push(
                        macs_of(&bed.api.post(&within(namespace, object.clone()), "?dryRun=All").await?.object()?)
                            .len(),
                    );
                }
            }
            anyhow::Ok(results)
        };
        assert_eq!(gets_macs().await?, [1, 0, 1, 0, 0, 1]);
        bed.api
            .patch(
                &namespace("in", json!({})),
                &json!({"metadata": {"labels": {VM_LABEL: "allocate", POD_LABEL: "ignore"}}}),
            )
            .await?;
        bed.release("upgrade", &quick(json!({"kubemacpool": {"vms": "opt-in", "pods": "opt-out"}}))).await?;
        bed.kill_all("webhook");
        bed.start_pods().await?;
        assert_eq!(gets_macs().await?, [0, 0, 1, 1, 1, 0]);
        Ok(())
    })
}
