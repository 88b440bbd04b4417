//! The route agent's calls to the kernel, in a network namespace of their own.

use berth_routes::{Kernel, Route, Step, Table, TableError};

use crate::harness::*;

/// Takes each step twice, so that the second time it is out of date.
async fn repeat_steps(table: &Kernel) -> Result<()> {
    for (destination, gateway) in [("10.0.2.0/24", "198.18.0.2"), ("fd00:0:0:2::/64", "2001:db8::2")] {
        let route =
            Route { destination: destination.parse()?, gateway: Some(gateway.parse()?), metric: None, marked: true };
        for step in [Step::Add(route), Step::Remove(route)] {
            assert_eq!(
                [table.apply(&step).await, table.apply(&step).await],
                [Ok(()), Err(TableError::Changed)],
                "{step}"
            );
        }
    }
    Ok(())
}

async fn inside() -> Result<()> {
    let (table, sockets) = Kernel::open()?;
    tokio::select! {
        () = sockets => anyhow::bail!("a netlink socket failed"),
        result = repeat_steps(&table) => result,
    }
}

/// A process with threads cannot enter a user namespace, so this test starts itself again inside one.
#[test]
fn already_exists_and_not_found_mean_look_again() -> Result<()> {
    const INSIDE: &str = "BERTH_TEST_IN_SANDBOX";
    if std::env::var_os(INSIDE).is_some() {
        return block_on(inside());
    }
    let outside = async {
        let logs = Scratch::new()?;
        let sandbox = Sandbox::start(logs.path()).await?;
        let link = "ip link add eth0 up type veth peer name other; ip link set other up
                    ip addr add 198.18.0.1/15 dev eth0; ip addr add 2001:db8::1/64 dev eth0 nodad";
        sandbox.run(link).await?;
        let mut again = std::process::Command::new(std::env::current_exe()?);
        again.arg("already_exists_and_not_found_mean_look_again").env(INSIDE, "true");
        let said = output(sandbox.enter(&again)?, "").await?;
        assert!(said.contains(" 1 passed"), "{said}");
        Ok(())
    };
    needing_namespaces(|| block_on(outside))
}
