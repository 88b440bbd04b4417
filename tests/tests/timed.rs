//! End-to-end tests that hold real processes to a tight time, or that fill the processors themselves.
//!
//! Beside other tests they would measure the machine. So they have a binary of their own, and run one at a time.
#![cfg(test)]

use berth_testbed::harness::*;
use futures::future::try_join_all;

static ALONE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

#[test]
fn a_short_chaos_run_has_no_duplicate_and_no_leak() -> Result<()> {
    let _alone = ALONE.lock();
    on_own_cluster(chaos::setup(), async |bed| {
        let report = chaos::run(bed, 1, 500).await?;
        let outcomes = ["created", "updated", "renumbered", "reserved", "deleted", "refused after admission"];
        assert!(outcomes.iter().all(|outcome| report.operations.contains_key(outcome)), "{report}");
        assert!(report.faults.len() == 8 && report.expired_watches > 0, "{report}");
        assert!(
            report.history.changes as u64 >= report.operations["created"] + report.operations["deleted"],
            "{report}"
        );
        Ok(())
    })
}

/// Sends the webhook 100 large reviews at once, and checks that each gets a 429 in time. The webhook is stopped for
/// `held` while they arrive. Returns its peak memory so far, in KiB.
async fn refused_wave(caller: &Caller, webhook: &Pod, name: &str, held: Duration) -> Result<u64> {
    let admit = async |(connection, review): (Connection, Vec<u8>)| {
        let sent = Instant::now();
        let status = connection.post("/mutate?timeout=5s", &review).await?.1["status"].take();
        assert!(sent.elapsed() < held + Duration::from_secs(5), "{:?}", sent.elapsed());
        assert_eq!((&status["code"], &status["details"]["retryAfterSeconds"]), (&json!(429), &json!(1)));
        anyhow::Ok(())
    };
    let padded = vms(name, 100, &["default"]).into_iter().map(|vm| annotated(vm, "padding", &"x".repeat(50_000)));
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
}

#[test]
fn while_the_api_server_is_stalled_the_webhook_refuses_promptly_in_bounded_memory() -> Result<()> {
    let _alone = ALONE.lock();
    with_values(json!({"webhook": {"maxWaiting": 16}}), async |bed| {
        bed.add_pool(&macs(10_000)).await?;
        await_dry_run(bed, &vm("probe", &["default"]), "the pool serves", |tried| macs_of(tried).len() == 1).await?;
        let (caller, webhook) = (&bed.caller().await?, &bed.pods("webhook")[0]);
        bed.api_server().signal(Signal::SIGSTOP);
        // The first wave reaches the webhook all at once, so that no later one can need more memory by its timing.
        let (first, mut last) = (refused_wave(caller, webhook, "vm-0", Duration::from_secs(1)).await?, 0);
        for round in 1..5 {
            last = refused_wave(caller, webhook, &format!("vm-{round}"), Duration::ZERO).await?;
        }
        // Keeping the last four waves' bodies would take 20 MiB.
        assert!(last < first + 10 * 1024, "{first} KiB, then {last} KiB");
        assert!(webhook.metric("berth_admissions_shed_total").await? >= 200.0);
        assert_eq!(webhook.metric("berth_admissions_waiting").await?, 0.0);
        webhook.probe("livenessProbe").await?;
        bed.api_server().signal(Signal::SIGCONT);
        let web = eventually("a create passes", async || bed.api.create(&vm("web", &["default"])).await).await?;
        bed.await_bound(&values_of([&web])).await
    })
}

/// Checks that a standby leads within this many seconds of a signal to the leader.
fn standby_takes_over(signal: Signal, limit: u64) -> Result<()> {
    with_berth(async |bed| {
        let (leader, standby) = (bed.leader().await?, bed.start_pod("reconciler").await?);
        assert_eq!(standby.metric("berth_leader").await?, 0.0);
        leader.process.signal(signal);
        let since = Instant::now();
        await_metric(&standby, "berth_leader", 1.0).await?;
        assert!(since.elapsed() < Duration::from_secs(limit), "{:?}", since.elapsed());
        Ok(())
    })
}

#[test]
fn a_leader_that_is_told_to_stop_hands_over_at_once() -> Result<()> {
    let _alone = ALONE.lock();
    standby_takes_over(Signal::SIGTERM, 3)
}

#[test]
fn a_leader_that_is_killed_is_replaced_once_its_lease_runs_out() -> Result<()> {
    let _alone = ALONE.lock();
    standby_takes_over(Signal::SIGKILL, 20)
}

/// Each of 300 creates at once must be answered within the webhook's timeout.
#[test]
fn two_replicas_give_out_a_pool_exactly_once() -> Result<()> {
    let _alone = ALONE.lock();
    with_values(json!({"webhook": {"replicas": 2}, "reconciler": {"hold": "60s"}}), async |bed| {
        let pool = bed.add_pool(&macs(200)).await?;
        let (stored, refused): (Vec<_>, Vec<_>) =
            burst(bed, vms("vm", 300, &["default"])).await?.into_iter().partition(|reply| reply.code == 201);
        refused.iter().try_for_each(|reply| reply.refused(403, r#"MacPool "default" is full"#))?;
        assert_eq!((stored.len(), refused.len()), (200, 100));

        let all: Vec<_> = (0..200).map(mac).collect();
        assert_eq!(sorted(values_of(&bed.api.list("virtualmachines", "").await?)), all);
        bed.await_bound(&all).await?;
        bed.await_status(&pool, json!({"size": "200", "free": "0", "pending": 0, "bound": 200})).await?;
        assert_eq!(bed.pods("webhook").len(), 2);
        for pod in bed.pods("webhook") {
            assert!(pod.metric(r#"berth_admissions_total{kind="VirtualMachine",outcome="allowed"}"#).await? > 0.0);
        }
        Ok(())
    })
}

/// A full Block of 10.0.0.0/15, whose VMs do not exist, so that the audit has as many findings as there are values.
fn full_block(nth: u32) -> Value {
    let ip = |offset| std::net::Ipv4Addr::from_bits(0x0a00_0000 + 64 * nth + offset);
    let line = |offset| {
        let holder = format!("VirtualMachine/team-{}/a-workload-{nth}-{offset}", nth % 50);
        format!(
            "{} bound {holder} a440df6a-34fa-4330-b45b-cb0681c27144 n1 2026-12-29T07:38:46Z e4a56a45934eed18 pool=blue",
            ip(offset)
        )
    };
    json!({
        "apiVersion": "berth.dev/v1", "kind": "Block", "metadata": {"name": format!("ipv4.default.{}", ip(0))},
        "spec": {"format": 1, "space": "ipv4/default", "first": ip(0), "entries": Vec::from_iter((0..64).map(line))},
    })
}

#[test]
fn a_report_of_100_000_values_opens_within_two_seconds() -> Result<()> {
    let _alone = ALONE.lock();
    needing(browser::PROGRAMS, || {
        on_own_cluster(Setup { crds: &[], ..Setup::default() }, async |bed| {
            bed.apply_crds().await?;
            // Half of them are in /24s, which are drawn address by address.
            let ranges = (0..200)
                .map(|nth| format!("10.0.{nth}.0/24"))
                .chain(["10.0.200.0/21", "10.0.208.0/20", "10.0.224.0/19", "10.1.0.0/16"].map(String::from));
            bed.api.create(&pool("IpPool", "blue", json!({"ranges": Vec::from_iter(ranges)}))).await?;
            for some in Vec::from_iter(0..1563).chunks(32) {
                create_all(bed, some.iter().copied().map(full_block)).await?;
            }
            bed.shell("berth report --settle 0s > report.html").await?;
            let page = browser::Browser::start(bed.directory()).await?;
            let mut times = Vec::new();
            for _ in 0..3 {
                page.open(&bed.directory().join("first.html")).await?;
                times.push(page.open(&bed.directory().join("report.html")).await?);
            }
            println!("The page was drawn after {times:?}.");
            assert!(sorted(times.clone())[1] < Duration::from_secs(2), "{times:?}");
            assert_eq!(page.texts("#count").await?, ["200 shown, of 100,032"]);
            // The last /24 is far below, and is drawn only once it comes near.
            let last = "document.querySelectorAll('.grid')[199]";
            assert_eq!(page.read(&format!("{last}.children.length")).await?, 0);
            page.read(&format!("{last}.scrollIntoView()")).await?;
            let drawn = async || {
                ensure!(page.read(&format!("{last}.querySelectorAll('.bound').length")).await? == 256);
                Ok(())
            };
            eventually("its squares are drawn", drawn).await?;
            page.type_into("#search", "workload-1562-63").await?;
            assert_eq!(page.texts("#rows tbody td:first-child").await?, ["10.1.134.191"]);
            page.check_quiet().await
        })
    })
}

#[test]
fn a_new_node_has_its_routes_in_the_cloud_within_two_seconds() -> Result<()> {
    let _alone = ALONE.lock();
    let test = async |bed: &Testbed| {
        let cloud = aws::Aws::start().await?;
        let (table, mut expected, mut times) = (cloud.add_table(&cloud.name).await?, Vec::new(), Vec::new());
        bed.release("upgrade", &quick(cloud.values(json!({})))).await?;
        await_metric(&bed.start_pod("cloud-routes").await?, "berth_cloud_routes_active", 1.0).await?;
        for n in 1..=5 {
            let instance = cloud.add_instance().await?;
            expected.extend(aws::routes_to(n, &instance));
            let began = Instant::now();
            bed.api.create(&aws::node_on(n, &instance)).await?;
            cloud.await_routes(&table, &expected).await?;
            times.push(began.elapsed());
        }
        println!("The routes were there after {times:?}.");
        assert!(times.iter().all(|time| *time < Duration::from_secs(2)), "{times:?}");
        Ok(())
    };
    needing(&["moto_server"], || with_chart(json!({}), test))
}
