//! Berth down, and the API server stalled.

use futures::future::try_join_all;

use crate::harness::*;

#[test]
fn with_berth_down_only_what_needs_a_value_waits() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(10)).await?;
        bed.api.create(&namespace("off", json!({"berth.dev/allocate": "disabled"}))).await?;
        let web = bed
            .api
            .create(&merge(vm("web", &["default", "n1"]), json!({"metadata": {"finalizers": ["test/keep"]}})))
            .await?;
        let job = bed.api.create(&pod("job", "blue")).await?;
        bed.kill_all("webhook");
        bed.kill_all("reconciler");

        for object in [vm("new", &["default"]), pod("new", "blue")] {
            bed.api.try_create(&object).await?.refused(500, "failed calling webhook")?;
            for namespace in ["kube-system", NAMESPACE, "off"] {
                bed.api.create(&within(namespace, object.clone())).await?;
            }
        }
        let rewired = json!({"spec": {"template": {"spec": guest(&["default"])}}});
        bed.api.try_patch(&web, &rewired).await?.refused(500, "failed calling webhook")?;

        bed.api.create(&annotated(plain_pod("plain"), "example.com/note", "x")).await?;
        bed.api.patch(&job, &annotated(json!({}), "k8s.v1.cni.cncf.io/network-status", "[]")).await?;
        bed.api.delete(&job).await?;
        bed.api.patch(&web, &json!({"spec": {"runStrategy": "Always"}})).await?;
        let (vmi, _) = bed.start_guest(&web).await?;
        bed.api.patch(&vmi, &json!({"metadata": {"labels": {"kubevirt.io/nodeName": "n1"}}})).await?;
        bed.api.set_status(&web, json!({"created": true})).await?;
        bed.api.patch(&web, &json!({"spec": {"runStrategy": "Halted"}})).await?;
        bed.api.delete(&web).await?;
        bed.api.patch(&web, &json!({"metadata": {"finalizers": null}})).await?;
        await_gone(bed, &web).await?;

        // Break glass, and back.
        bed.api.delete(&bed.api.get("mutators", "", "berth").await?).await?;
        eventually("VMs are created again", async || bed.api.create(&vm("unserved", &["default"])).await).await?;
        bed.release("upgrade", &quick(json!({}))).await?;
        bed.start_pods().await?;
        assert_eq!(macs_of(&bed.api.create(&vm("served", &["default"])).await?).len(), 1);
        Ok(())
    })
}

#[test]
fn a_stalled_api_server_gets_prompt_refusals_in_bounded_memory_and_service_resumes() -> Result<()> {
    on_berth(Setup::default(), json!({"webhook": {"maxWaiting": 16}}), async |bed| {
        bed.add_pool(&macs(10_000)).await?;
        let (caller, webhook) = (&bed.caller().await?, &bed.pods("webhook")[0]);
        let wave = async |round: usize| {
            // The first wave reaches the webhook all at once, so that no later one can need more memory by its timing.
            let held = Duration::from_secs((round == 0).into());
            let admit = async |(connection, review): (Connection, Vec<u8>)| {
                let sent = Instant::now();
                let (_, response) = connection.post("/mutate?timeout=5s", &review).await?;
                assert!(sent.elapsed() < held + Duration::from_secs(5), "{:?}", sent.elapsed());
                assert_eq!(
                    (&response["status"]["code"], &response["status"]["details"]["retryAfterSeconds"]),
                    (&json!(429), &json!(1))
                );
                anyhow::Ok(())
            };
            let padded = vms(&format!("vm-{round}"), 100, &["default"])
                .into_iter()
                .map(|vm| annotated(vm, "padding", &"x".repeat(50_000)));
            // The clock is the webhook's, so the test's own handshakes and encoding come before it starts.
            let reviews: Vec<_> = padded.map(|vm| review_of(&vm)).collect();
            let connections = try_join_all(reviews.iter().map(|_| caller.connect(webhook))).await?;
            let hold = async {
                webhook.process.signal(Signal::SIGSTOP);
                tokio::time::sleep(held).await;
                webhook.process.signal(Signal::SIGCONT);
                Ok(())
            };
            tokio::try_join!(biased; hold, try_join_all(connections.into_iter().zip(reviews).map(admit)))?;
            webhook.process.memory("VmHWM")
        };

        bed.api_server().signal(Signal::SIGSTOP);
        let (first, mut last) = (wave(0).await?, 0);
        for round in 1..5 {
            last = wave(round).await?;
        }
        // Keeping the last four waves' bodies would take 20 MiB.
        assert!(last < first + 10 * 1024, "{first} KiB, then {last} KiB");
        assert!(webhook.metric("berth_admissions_shed_total").await? >= 200.0);
        assert_eq!(webhook.metric("berth_admissions_waiting").await?, 0.0);
        webhook.probe("livenessProbe").await?;
        assert_eq!(bed.pods("reconciler")[0].metric("berth_leader").await?, 0.0);

        bed.api_server().signal(Signal::SIGCONT);
        let web = eventually("a create passes", async || bed.api.create(&vm("web", &["default"])).await).await?;
        bed.await_bound(&values_of([&web])).await
    })
}
