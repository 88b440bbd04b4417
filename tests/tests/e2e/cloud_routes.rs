//! Routes in AWS' route tables, against moto.

use berth_testbed::aws::*;

use crate::harness::*;

const COMPONENT: &str = "cloud-routes";

/// Runs a test with the chart set up for a cloud that has one tagged table. No pod is running yet.
fn on_aws(more: Value, test: impl AsyncFnOnce(&Testbed, &Aws, &str) -> Result<()>) -> Result<()> {
    let test = async |bed: &Testbed| {
        let aws = Aws::start().await?;
        bed.release("upgrade", &quick(merge(aws.values(json!({})), json!({"cloudRoutes": more})))).await?;
        test(bed, &aws, &aws.add_table(&aws.name).await?).await
    };
    needing(&["moto_server"], || with_chart(json!({}), test))
}

/// Adds `node-N` on a new instance, and returns that.
async fn add_node(bed: &Testbed, aws: &Aws, n: usize) -> Result<String> {
    let instance = aws.add_instance().await?;
    bed.api.create(&node_on(n, &instance)).await.map(|_| instance)
}

/// Waits until the node's condition has this status, and these words in its message.
async fn await_unavailable(bed: &Testbed, n: usize, status: &str, words: &str) -> Result<()> {
    let says = |now: &Value| {
        let condition = &now["status"]["conditions"][0];
        let reason = if status == "True" { "NoRouteCreated" } else { "RouteCreated" };
        [("type", "NetworkUnavailable"), ("status", status), ("reason", reason)]
            .iter()
            .all(|(key, is)| condition[key] == *is)
            && condition["message"].to_string().contains(words)
    };
    await_object(bed, &node_of(n, &[], &[]), &format!("NetworkUnavailable is {status}"), says).await.map(drop)
}

/// A dry run as from a laptop, with these changes to the variables and more flags. Returns what it printed, or why it
/// failed.
async fn dry_run(bed: &Testbed, aws: &Aws, changes: Value, flags: &[&str]) -> Result<String> {
    let usual = ["cloud-routes", "--provider=aws", "--cluster-name", &aws.name, "--cluster-cidr=10.0.0.0/16,fd00::/48"];
    let mut command = bed.command(&bed.binary, &[&usual, flags, &["--dry-run"]].concat());
    command.envs(aws.variables(changes));
    Ok(output(command, "").await.unwrap_or_else(|error| error.to_string()))
}

#[test]
fn each_tagged_table_gets_both_families_and_loses_only_the_routes_of_a_node_that_leaves() -> Result<()> {
    on_aws(json!({}), async |bed, aws, first| {
        let (second, foreign) = (aws.add_table(&aws.name).await?, aws.add_table("another").await?);
        let (one, two) = (add_node(bed, aws, 1).await?, add_node(bed, aws, 2).await?);
        let outside = ["0.0.0.0/0", "10.0.0.0/8", "10.1.1.0/24"];
        for cidr in outside {
            aws.add_route(first, cidr, &format!("InstanceId={two}")).await?;
        }
        aws.add_route(&foreign, "10.0.9.0/24", &format!("InstanceId={two}")).await?;
        aws.faults.lock().pages = ["rtb-none", first, &second].map(String::from).into();
        let (pod, outside) = (bed.start_pod(COMPONENT).await?, outside.map(|cidr| format!("{cidr} {two}")));

        aws.await_routes(&second, &[routes_to(1, &one), routes_to(2, &two)].concat()).await?;
        await_unavailable(bed, 2, "False", "").await?;
        let check = format!("DescribeInstanceAttribute&InstanceId={two}&Attribute=sourceDestCheck");
        assert_eq!(aws.moto.make(&check, "value").await?, "false");
        await_metric(&pod, "berth_routes_present", 8.0).await?;

        bed.api.delete(&node_on(2, &two)).await?;
        aws.await_routes(first, &[&routes_to(1, &one)[..], &outside].concat()).await?;
        aws.await_routes(&second, &routes_to(1, &one)).await?;
        assert_eq!(aws.routes(&foreign).await?, [format!("10.0.9.0/24 {two}")]);
        Ok(())
    })
}

#[test]
fn a_blackhole_and_a_wrong_target_are_replaced_in_one_call_each_and_drift_is_mended() -> Result<()> {
    on_aws(json!({"resync": "2s"}), async |bed, aws, table| {
        let (instance, other) = (add_node(bed, aws, 1).await?, aws.add_instance().await?);
        aws.add_route(table, "10.0.1.0/24", &format!("InstanceId={instance}")).await?;
        aws.add_route(table, "fd00:0:0:1::/64", &format!("InstanceId={other}")).await?;
        aws.faults.lock().blackholes.insert("10.0.1.0/24".into());
        bed.start_pod(COMPONENT).await?;
        await_unavailable(bed, 1, "False", "").await?;
        assert_eq!(aws.routes(table).await?, routes_to(1, &instance));
        assert!(aws.faults.lock().blackholes.is_empty());
        assert_eq!([aws.count("DeleteRoute"), aws.count("CreateRoute")], [0, 0]);

        let checks = aws.count("ModifyInstanceAttribute");
        aws.moto.call("ec2", &format!("DeleteRoute&RouteTableId={table}&DestinationCidrBlock=10.0.1.0/24")).await?;
        aws.moto
            .call("ec2", &format!("ModifyInstanceAttribute&InstanceId={instance}&SourceDestCheck.Value=true"))
            .await?;
        aws.await_routes(table, &routes_to(1, &instance)).await?;
        aws.await_calls("ModifyInstanceAttribute", checks + 1).await
    })
}

#[test]
fn an_instance_with_two_interfaces_is_routed_by_its_first() -> Result<()> {
    on_aws(json!({}), async |bed, aws, table| {
        let instance = add_node(bed, aws, 1).await?;
        let first = aws.moto.make(&format!("DescribeInstances&InstanceId.1={instance}"), "networkInterfaceId").await?;
        let second = format!("CreateNetworkInterface&SubnetId={}", aws.subnet);
        let second = aws.moto.make(&second, "networkInterfaceId").await?;
        let attach = format!("AttachNetworkInterface&NetworkInterfaceId={second}&InstanceId={instance}&DeviceIndex=1");
        aws.moto.call("ec2", &attach).await?;
        bed.start_pod(COMPONENT).await?;
        aws.await_routes(table, &routes_to(1, &first)).await?;
        await_unavailable(bed, 1, "False", "").await?;
        assert_eq!(aws.count(&format!("NetworkInterfaceId={first} SourceDestCheck.Value=false")), 1);
        assert!(dry_run(bed, aws, json!({}), &[]).await?.starts_with("2 of 2 routes"));
        Ok(())
    })
}

#[test]
fn nothing_is_called_before_the_nodes_are_listed_or_by_a_standby_or_when_idle() -> Result<()> {
    on_aws(json!({}), async |bed, aws, table| {
        let instance = add_node(bed, aws, 1).await?;
        aws.add_route(table, "10.0.1.0/24", &format!("InstanceId={instance}")).await?;
        let binding = bed.api.get("clusterrolebindings", "", "berth-cloud-routes").await?;
        bed.api.patch(&binding, &json!({"subjects": []})).await?;
        let (leader, standby) = (bed.start_pod(COMPONENT).await?, bed.start_pod(COMPONENT).await?);
        let calls_stay = async |count| (aws.count("Action") == count).then_some(()).context("there are more");
        never_within(1, "it called without the nodes", async || calls_stay(0).await).await?;

        bed.api.patch(&binding, &json!({"subjects": binding["subjects"]})).await?;
        await_unavailable(bed, 1, "False", "").await?;
        // The second list checks the changes.
        aws.await_calls("DescribeRouteTables", 2).await?;
        let is_quiet = async || {
            let (settled, edit) = (aws.count("Action"), labelled(json!({}), "edit", &fastrand::u32(..).to_string()));
            bed.api.patch(&node_on(1, &instance), &edit).await?;
            never_within(4, "an idle cluster made a call", async || calls_stay(settled).await).await
        };
        // On a slow machine the last change comes after that list, and has a check of its own.
        eventually("the calls end", is_quiet).await?;
        assert!(aws.count("DescribeRouteTables") <= 3);
        assert_eq!(metrics::series(&standby.metrics().await?, "berth_cloud_calls_total")?, [0.0; 0]);

        leader.process.terminate().await?;
        let two = add_node(bed, aws, 2).await?;
        aws.await_routes(table, &[routes_to(1, &instance), routes_to(2, &two)].concat()).await
    })
}

#[test]
fn a_full_table_fails_alone_and_takes_the_route_once_it_has_room() -> Result<()> {
    on_aws(json!({}), async |bed, aws, full| {
        let (roomy, one) = (aws.add_table(&aws.name).await?, add_node(bed, aws, 1).await?);
        let pod = bed.start_pod(COMPONENT).await?;
        await_unavailable(bed, 1, "False", "").await?;
        aws.fail(&["CreateRoute", full], "RouteLimitExceeded");
        let two = add_node(bed, aws, 2).await?;
        await_saying(bed, "FailedToCreateRoute", "node-2", "raise the VPC quota").await?;
        await_unavailable(bed, 2, "True", "RouteLimitExceeded").await?;
        aws.await_routes(&roomy, &[routes_to(1, &one), routes_to(2, &two)].concat()).await?;
        await_unavailable(bed, 1, "False", "").await?;
        await_metric(&pod, "berth_routes_failing", 2.0).await?;

        aws.mend();
        bed.api.delete(&node_on(1, &one)).await?;
        aws.await_routes(full, &routes_to(2, &two)).await?;
        await_unavailable(bed, 2, "False", "").await?;
        await_metric(&pod, "berth_routes_failing", 0.0).await
    })
}

#[test]
fn a_throttled_call_backs_off_alone_and_a_failing_list_holds_up_no_route() -> Result<()> {
    on_aws(json!({"resync": "1s"}), async |bed, aws, table| {
        let pod = bed.start_pod(COMPONENT).await?;
        await_metric(&pod, "berth_cloud_routes_active", 1.0).await?;
        aws.fail(&["DescribeRouteTables"], "RequestLimitExceeded");
        aws.fail(&["CreateRoute", "10.0.1.0/24"], "RequestLimitExceeded");
        await_metric(&pod, "berth_cloud_routes_active", 0.0).await?;
        assert!(pod.probe("readinessProbe").await.unwrap_err().to_string().contains("limiting the account's rate"));

        let began = Instant::now();
        let (one, two) = (add_node(bed, aws, 1).await?, add_node(bed, aws, 2).await?);
        await_unavailable(bed, 2, "False", "").await?;
        await_saying(bed, "FailedToCreateRoute", "node-1", "RequestLimitExceeded").await?;
        aws.await_calls("10.0.1.0/24", 3).await?;
        assert!(began.elapsed() > Duration::from_millis(800 + 1600), "{:?}", began.elapsed());
        aws.mend();
        aws.await_routes(table, &[routes_to(1, &one), routes_to(2, &two)].concat()).await?;
        await_metric(&pod, "berth_cloud_routes_active", 1.0).await?;
        assert!(pod.metric(r#"berth_cloud_calls_total{action="CreateRoute",outcome="throttled"}"#).await? >= 3.0);
        Ok(())
    })
}

#[test]
fn a_list_that_lags_or_is_cut_short_costs_no_route_and_blames_no_node() -> Result<()> {
    on_aws(json!({"resync": "1s"}), async |bed, aws, table| {
        let pod = bed.start_pod(COMPONENT).await?;
        await_metric(&pod, "berth_cloud_routes_active", 1.0).await?;
        // While lists fail, none can arrive between the first node's two routes and hide one of them.
        aws.fail(&["DescribeRouteTables"], "Unavailable");
        await_metric(&pod, "berth_cloud_routes_active", 0.0).await?;
        let instance = add_node(bed, aws, 1).await?;
        await_unavailable(bed, 1, "False", "").await?;
        let node = bed.api.reread(&node_on(1, &instance)).await?.object()?;
        aws.faults.lock().is_lagging = true;
        aws.mend();
        let outdated = r#"berth_cloud_calls_total{action="CreateRoute",outcome="outdated"}"#;
        eventually("it meets its own route", async || pod.metric(outdated).await).await?;

        // The second node has a route that the list hides, so its condition waits until a list shows that.
        let second = aws.add_instance().await?;
        aws.add_route(table, "10.0.2.0/24", &format!("InstanceId={second}")).await?;
        let waiting = bed.api.create(&node_on(2, &second)).await?;
        aws.await_calls("10.0.2.0/24", 2).await?;
        assert_eq!(bed.api.reread(&waiting).await?.object()?, waiting);

        aws.fail(&["NextToken"], "InternalError");
        aws.faults.lock().pages = ["rtb-none", table].map(String::from).into();
        aws.faults.lock().is_lagging = false;
        aws.await_calls("NextToken", 2).await?;
        assert!(pod.process.logged()?.contains("DescribeRouteTables with InternalError"));
        aws.mend();
        await_metric(&pod, "berth_routes_present", 4.0).await?;
        await_unavailable(bed, 2, "False", "").await?;
        let routes = sorted([routes_to(1, &instance), routes_to(2, &second)].concat());
        assert_eq!((aws.routes(table).await?, aws.count("DeleteRoute")), (routes, 0));
        assert_eq!(bed.api.reread(&node).await?.object()?, node);
        for name in ["node-1", "node-2"] {
            assert_eq!(bed.api.events("FailedToCreateRoute", name).await?, [""; 0]);
        }
        Ok(())
    })
}

#[test]
fn a_node_that_cannot_be_routed_is_told_why_and_stops_no_other() -> Result<()> {
    on_aws(json!({}), async |bed, aws, table| {
        let (stopped, instance) = (add_node(bed, aws, 1).await?, add_node(bed, aws, 2).await?);
        aws.moto.call("ec2", &format!("StopInstances&InstanceId.1={stopped}")).await?;
        let outside = merge(node_on(5, &instance), json!({"spec": {"podCIDRs": ["10.9.0.0/24"]}}));
        create_all(bed, [node_on(3, "i-0123456789abcdef0"), node_of(4, &["10.0.4.0/24"], &[]), outside]).await?;
        bed.start_pod(COMPONENT).await?;
        for (n, reason, words) in [
            (1, "FailedToCreateRoute", "it is stopped"),
            (3, "FailedToCreateRoute", "EC2 does not list it in eu-west-1"),
            (4, "BadPodCIDR", "spec.providerID names no EC2 instance"),
            (5, "BadPodCIDR", "outside the cluster CIDRs"),
        ] {
            await_saying(bed, reason, &format!("node-{n}"), words).await?;
            await_unavailable(bed, n, "True", words).await?;
        }
        aws.await_routes(table, &routes_to(2, &instance)).await?;
        aws.moto.call("ec2", &format!("StartInstances&InstanceId.1={stopped}")).await?;
        aws.await_routes(table, &[routes_to(1, &stopped), routes_to(2, &instance)].concat()).await
    })
}

/// An instance's metadata service on loopback, which gives new keys each time. Returns its URL.
async fn serve_instance_role() -> Result<String> {
    let issued = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
    let answer = move |uri: http::Uri| async move {
        match uri.path().rsplit('/').next() {
            Some("region") => REGION.to_owned(),
            Some("token" | "") => "nodes".to_owned(),
            _ => {
                let key = format!("ROLE{}", issued.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
                let keys = json!({"AccessKeyId": key, "SecretAccessKey": "hidden", "Token": "hidden"});
                merge(keys, json!({"Code": "Success", "Expiration": "2100-01-01T00:00:00Z"})).to_string()
            }
        }
    };
    serve_on_loopback(axum::Router::new().fallback(answer)).await
}

#[test]
fn an_instances_role_gives_the_region_and_new_keys_when_the_old_have_expired() -> Result<()> {
    on_aws(json!({}), async |bed, aws, table| {
        let variables = json!({
            "AWS_ACCESS_KEY_ID": null, "AWS_SECRET_ACCESS_KEY": null, "AWS_REGION": null,
            "AWS_EC2_METADATA_DISABLED": null, "AWS_EC2_METADATA_SERVICE_ENDPOINT": serve_instance_role().await?,
        });
        bed.release("upgrade", &quick(aws.values(variables))).await?;
        let pod = bed.start_pod(COMPONENT).await?;
        await_metric(&pod, "berth_cloud_routes_active", 1.0).await?;
        aws.fail(&["Credential=ROLE0/"], "RequestExpired");
        let instance = add_node(bed, aws, 1).await?;
        aws.await_routes(table, &routes_to(1, &instance)).await?;
        await_saying(bed, "FailedToCreateRoute", "node-1", "the credentials have expired").await?;
        await_unavailable(bed, 1, "False", "").await?;
        assert!(!pod.process.logged()?.contains("hidden"));
        Ok(())
    })
}

#[test]
fn a_dry_run_changes_nothing_and_names_what_is_wrong_with_the_setup() -> Result<()> {
    on_aws(json!({}), async |bed, aws, table| {
        let (instance, token) = (add_node(bed, aws, 1).await?, bed.directory().join("token"));
        std::fs::write(&token, "a-token")?;
        let no_keys = json!({"AWS_ACCESS_KEY_ID": null, "AWS_SECRET_ACCESS_KEY": null});
        let web = |file: &std::path::Path| {
            let role =
                json!({"AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/berth", "AWS_WEB_IDENTITY_TOKEN_FILE": file});
            merge(no_keys.clone(), role)
        };
        let plan = format!(
            "add 10.0.1.0/24 via {instance} in {table}\nadd fd00:0:0:1::/64 via {instance} in {table}\n\
             turn off the source/destination check of {instance}\n0 of 2 routes are in place.\n"
        );
        assert_eq!(dry_run(bed, aws, web(&token), &[]).await?, plan);
        assert_eq!(aws.count("Credential=ASIA"), 2);
        for (changes, flags, words) in [
            (web(&bed.directory().join("none")), &[][..], "cannot get AWS credentials: web identity: "),
            (no_keys.clone(), &[], "cannot get AWS credentials: there are none"),
            (json!({"AWS_REGION": null}), &[], "set AWS_REGION"),
            (json!({}), &["--cluster-name=of-*"], "no route table in eu-west-1 has the tag kubernetes.io/cluster/of-*"),
            (json!({}), &["--cluster-cidr=0.0.0.0/0"], "this covers the default route"),
        ] {
            let said = dry_run(bed, aws, changes, flags).await?;
            assert!(said.contains(words), "{said}");
        }
        assert_eq!((aws.routes(table).await?, aws.count("Modify")), (Vec::new(), 0));
        Ok(())
    })
}

/// moto checks signatures with botocore. It knows no tags in conditions, so those are left out.
#[test]
fn the_manuals_policy_is_enough_and_each_call_is_signed_right() -> Result<()> {
    let test = async |bed: &Testbed| {
        let page = std::fs::read_to_string(root().join("docs/cloud-routes.md"))?;
        let stated = page.split("```json").nth(1).and_then(|rest| rest.split("```").next()).context("no policy")?;
        let stated: Value = serde_json::from_str(stated)?;
        let actions = items(&stated["Statement"])?.iter().map(|one| items(&one["Action"]));
        let allow =
            json!({"Effect": "Allow", "Action": actions.collect::<Result<Vec<_>>>()?.concat(), "Resource": "*"});
        let policy = json!({"Version": "2012-10-17", "Statement": [allow]}).to_string();
        let policy = String::from_iter(form_urlencoded::byte_serialize(policy.as_bytes()));

        let moto = Moto::start().await?;
        let aws = Aws::within(moto.clone()).await?;
        let (table, other) = (aws.add_table(&aws.name).await?, aws.add_instance().await?);
        for cidr in ["10.0.1.0/24", "10.0.9.0/24"] {
            aws.add_route(&table, cidr, &format!("InstanceId={other}")).await?;
        }
        add_node(bed, &aws, 1).await?;
        moto.call("iam", "CreateUser&UserName=berth").await?;
        moto.call("iam", &format!("PutUserPolicy&UserName=berth&PolicyName=berth&PolicyDocument={policy}")).await?;
        let key = moto.call("iam", "CreateAccessKey&UserName=berth").await?;
        let [id, secret] = ["AccessKeyId", "SecretAccessKey"].map(|name| elements(&key, name).concat());
        moto.enforce_iam().await?;

        let wrong = dry_run(bed, &aws, json!({"AWS_ACCESS_KEY_ID": id}), &[]).await?;
        assert!(wrong.contains("the credentials have expired or are wrong"), "{wrong}");
        let values = aws.values(json!({"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": secret}));
        bed.release("upgrade", &quick(values)).await?;
        let pod = bed.start_pod(COMPONENT).await?;
        for action in ["CreateRoute", "ReplaceRoute", "DeleteRoute", "ModifyInstanceAttribute"] {
            await_metric(&pod, &format!(r#"berth_cloud_calls_total{{action="{action}",outcome="ok"}}"#), 1.0).await?;
        }
        await_metric(&pod, "berth_route_errors_total", 0.0).await
    };
    needing(&["moto_server"], || with_chart(json!({}), test))
}
