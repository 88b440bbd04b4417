use std::collections::BTreeSet;
use std::time::Duration;

use crate::testing::*;
use crate::*;

const HOLD: Duration = Duration::from_secs(60);
const MAC: &str = "02:00:00:00:00:0a";

fn fixture() -> Fixture {
    Fixture::new([macs("a", MAC)])
}

/// The workload, stored now under this name.
fn store(fixture: &mut Fixture, mut workload: Workload, name: &str) -> Observed {
    let version = fixture.next();
    let uid = Text::from(format!("uid-{version}"));
    let generate_name = if let Name::Prefix(prefix) = &workload.holder.name { Some(prefix.clone()) } else { None };
    (workload.holder.name, workload.holder.uid) = (Name::Exact(name.into()), Some(uid.clone()));
    Observed { generate_name, ..Observed::new(Kind::VM, uid, Version(version), workload) }
}

impl Fixture {
    fn start(&self) -> Option<ReadStart> {
        Some(self.index.start_read(self.now))
    }

    fn reconcile(&mut self, observations: &[&Observed], read: Option<ReadStart>) -> String {
        self.reconcile_guest(observations, read, None)
    }

    /// Reconciles the VM `web`, which has run if it is known when it `changed`. Stores the actions, and returns them in
    /// words.
    fn reconcile_guest(
        &mut self,
        observations: &[&Observed],
        read: Option<ReadStart>,
        changed: Option<Uptime>,
    ) -> String {
        self.reconcile_holder(&HolderKey::new(Kind::VM, "default", "web"), observations, read, changed)
    }

    fn output(
        &mut self,
        key: &HolderKey,
        observations: &[&Observed],
        read: Option<ReadStart>,
        changed: Option<Uptime>,
    ) -> ReconcileOutput {
        reconcile(ReconcileInput {
            key,
            sightings: observations,
            read,
            changed: changed.unwrap_or_default(),
            ran: changed.is_some(),
            addressed: false,
            busy: &BTreeSet::new(),
            nonce: Nonce(self.next()),
            namespace: &Labels::default(),
            catalog: &self.catalog,
            index: &self.index,
            hold: HOLD,
            now: self.now,
            time: 0,
        })
    }

    fn reconcile_holder(
        &mut self,
        key: &HolderKey,
        observations: &[&Observed],
        read: Option<ReadStart>,
        changed: Option<Uptime>,
    ) -> String {
        let output = self.output(key, observations, read, changed);
        for action in &output.actions {
            if action.settles {
                self.index.settle(&action.value, action.entry.nonce);
            }
            self.write(&action.block(), &action.change);
        }
        let actions = output.actions.iter().map(|action| format!("{:?}", action.reason));
        let wait = output.again.map(|again| format!("wait until {}", again.0 / 1000));
        actions.chain(output.look.then(|| "look".to_owned())).chain(wait).collect::<Vec<_>>().join(", ")
    }
}

#[test]
fn a_rollback_needs_the_hold_to_end_and_a_read_that_began_after_that() {
    let mut fixture = fixture();
    fixture.create(&vm("web")).unwrap();
    let early = fixture.start();
    assert_eq!(fixture.reconcile(&[], early), "wait until 60");
    fixture.now = fixture.now + HOLD;
    assert_eq!([fixture.reconcile(&[], None), fixture.reconcile(&[], early)], ["look", "look"]);

    // A retry starts the hold again, even if it comes between the read and the write.
    let before_retry = fixture.start();
    fixture.create(&vm("web")).unwrap();
    assert_eq!(fixture.reconcile(&[], before_retry), "wait until 120");
    fixture.now = fixture.now + HOLD;
    assert_eq!(fixture.reconcile(&[], fixture.start()), "RollBack");
}

#[test]
fn only_an_entry_that_one_create_picked_is_released_before_its_hold_ends() {
    let mut supplied = vm("web");
    supplied.interfaces[0].mac = MacField::Set(MAC.parse().unwrap());
    for (tries, on_delete) in
        [(vec![vm("web")], "Release"), (vec![vm("web"); 2], "wait until 60"), (vec![supplied], "wait until 60")]
    {
        let mut fixture = fixture();
        let admitted = tries.iter().map(|new| fixture.admit(new, None).unwrap()).reduce(|_, last| last).unwrap();
        let web = store(&mut fixture, admitted, "web");
        assert_eq!([fixture.reconcile(&[&web], fixture.start()), fixture.reconcile(&[&web], None)], ["Confirm", ""]);
        assert_eq!(fixture.reconcile(&[], fixture.start()), on_delete);
    }
}

#[test]
fn a_value_that_a_guest_gave_up_waits_a_hold_from_then_even_if_it_was_never_confirmed() {
    for (confirmed, end) in [(true, "Release"), (false, "RollBack")] {
        let mut fixture = fixture();
        let admitted = fixture.admit(&vm("web"), None).unwrap();
        let web = store(&mut fixture, admitted, "web");
        if confirmed {
            assert_eq!(fixture.reconcile(&[&web], fixture.start()), "Confirm");
        }
        fixture.now = fixture.now + HOLD;
        let (stripped, changed) = (Observed { carried: Box::default(), ..web }, Some(fixture.now));
        assert_eq!(fixture.reconcile_guest(&[&stripped], fixture.start(), changed), "wait until 120");
        fixture.now = fixture.now + HOLD;
        assert_eq!(fixture.reconcile_guest(&[&stripped], fixture.start(), changed), end);
    }
}

#[test]
fn a_dead_namesake_confirms_nothing() {
    let (mut fixture, mut old) = (fixture(), vm("web"));
    old.interfaces[0].mac = MacField::Set(MAC.parse().unwrap());
    // Its version says nothing about a Block's.
    let dead = Observed { version: Version(u64::MAX), ..store(&mut fixture, old, "web") };
    fixture.create(&vm("web")).unwrap();
    assert_eq!([fixture.reconcile(&[&dead], None), fixture.reconcile(&[], fixture.start())], ["look", "wait until 60"]);
}

#[test]
fn a_nameless_entry_passes_to_the_object_that_carries_its_value() {
    let mut fixture = fixture();
    let admitted = fixture.admit(&vm("w*"), None).unwrap();
    let web = store(&mut fixture, admitted, "web");
    assert_eq!([fixture.reconcile(&[&web], None), fixture.reconcile(&[&web], fixture.start())], ["look", "Confirm"]);
    assert_eq!(fixture.index.lines().map(|line| &line.entry.holder).collect::<Vec<_>>(), [&web.holder]);
}

#[test]
fn a_nameless_entry_gets_one_more_hold_if_a_guest_may_have_given_its_value_up() {
    let cases = [(Role::Guest, "web", true), (Role::Guest, "db", false), (Role::Spec, "web", false)];
    for (role, name, waits) in cases {
        let (mut fixture, key) = (fixture(), vm("w*").holder.key());
        let admitted = fixture.admit(&vm("w*"), None).unwrap();
        let stripped = Observed { role, carried: Box::default(), ..store(&mut fixture, admitted, name) };
        fixture.now = fixture.now + HOLD;
        if waits {
            assert_eq!(fixture.reconcile_holder(&key, &[&stripped], fixture.start(), None), "Note");
            assert_eq!(fixture.reconcile_holder(&key, &[&stripped], fixture.start(), None), "wait until 120");
            fixture.now = fixture.now + HOLD;
        }
        assert_eq!(fixture.reconcile_holder(&key, &[&stripped], fixture.start(), None), "RollBack");
    }
}

#[test]
fn a_nameless_entry_stays_until_the_vmi_that_has_its_value_is_recorded() {
    let (mut fixture, key) = (fixture(), vm("w*").holder.key());
    let admitted = fixture.admit(&vm("w*"), None).unwrap();
    let vmi =
        Observed { kind: Kind::VMI, role: Role::Guest, generate_name: None, ..store(&mut fixture, admitted, "web") };
    fixture.now = fixture.now + HOLD;
    assert_eq!(fixture.reconcile_holder(&key, &[&vmi], fixture.start(), None), "");
    assert_eq!(fixture.reconcile(&[&vmi], fixture.start()), "Adopt");
    assert_eq!(fixture.reconcile_holder(&key, &[&vmi], fixture.start(), None), "Note");
    fixture.now = fixture.now + HOLD;
    assert_eq!(fixture.reconcile_holder(&key, &[&vmi], fixture.start(), None), "RollBack");
    assert_eq!(fixture.index.lines().map(|line| &line.entry.holder).collect::<Vec<_>>(), [&vmi.holder]);
}

#[test]
fn an_unreadable_object_frees_nothing_and_a_duplicate_is_adopted_only_on_a_fresh_read() {
    let mut fixture = fixture();
    let admitted = fixture.admit(&vm("other"), None).unwrap();
    let web = store(&mut fixture, admitted, "web");
    assert_eq!([fixture.reconcile(&[&web], None), fixture.reconcile(&[&web], fixture.start())], ["look", "Adopt"]);
    fixture.now = fixture.now + HOLD;
    let blank = Observed { carried: Box::default(), ..web };
    assert_eq!(fixture.reconcile(&[&Observed { opaque: true, ..blank.clone() }], fixture.start()), "");
    assert_eq!(fixture.reconcile(&[&blank], fixture.start()), "Release");
    assert_eq!(fixture.index.lines().count(), 1);
}

#[test]
fn an_entry_follows_its_value_to_another_interface_and_not_to_another_space() {
    let mut fixture = Fixture::new([ips("blue", "192.0.2.1"), ips_on("green", "lab", "192.0.2.1")]);
    let mut edit = |interfaces: &str, read: bool| {
        fixture.now = fixture.now + HOLD;
        let mut web = store(&mut fixture, wired("web", interfaces), "web");
        web.holder.uid = None;
        let output = fixture.reconcile(&[&web], fixture.start().filter(|_| read));
        (
            output,
            Vec::from_iter(fixture.index.lines().map(|line| format!("{} {}", line.id.space, line.entry.slot)))
                .join(", "),
        )
    };
    for (interfaces, read, output, ledger) in [
        ("n1 blue .1, n2 green .1", false, "Adopt, Adopt", "ipv4/default n1, ipv4/lab n2"),
        ("n1 green .1, n2 blue .1", false, "Note, Note", "ipv4/default n2, ipv4/lab n1"),
        ("n1 green .1, n3 red .1", true, "Release", "ipv4/lab n1"),
        // No pool says that red is elsewhere, which is also how it looks once a pool has been deleted.
        ("n1 red .1", true, "", "ipv4/lab n1"),
    ] {
        assert_eq!(edit(interfaces, read), (output.to_owned(), ledger.to_owned()), "{interfaces}");
    }
}

#[test]
fn naming_a_pool_of_another_space_frees_the_old_entry_and_deleting_a_pool_does_not() {
    let unnamed = |name: &str| {
        let mut pool = ips_on(name, name, "192.0.2.1");
        pool.gives.networks.clear();
        pool
    };
    for (choice, pools, output) in
        [("b", &["a", "b"][..], "Release, Adopt"), ("a,b", &["b"], "Adopt"), ("", &["b"], "Adopt")]
    {
        let mut fixture = Fixture::new([unnamed("a")]);
        let before = store(&mut fixture, wired("web", "n1 blue .1"), "web");
        assert_eq!(fixture.reconcile(&[&before], None), "Adopt");
        (fixture.catalog, fixture.now) = (Fixture::new(pools.iter().copied().map(unnamed)).catalog, fixture.now + HOLD);
        let after = Observed { ip_choice: Choice::parse(Some(choice)), ..before };
        assert_eq!(fixture.reconcile(&[&after], fixture.start()), output, "{choice} of {pools:?}");
    }
}

#[test]
fn a_holder_that_keeps_renewing_a_value_cannot_make_a_pass_wait_for_its_duplicate() {
    let (mut fixture, rival) = (fixture(), wired("rival", "n1 blue :0a"));
    let web = store(&mut fixture, wired("web", "n1 blue :0a"), "web");
    // The rival's first admission may yet take its entry back.
    for holds_pass in [true, false] {
        let read = fixture.start();
        fixture.now = fixture.now + Duration::from_secs(1);
        fixture.create(&rival).unwrap();
        let output = fixture.output(&web.key(), &[&web], read, None);
        assert_eq!((output.look, output.unrecorded, output.actions.len()), (true, holds_pass, 0));
    }
    assert_eq!(fixture.reconcile(&[&web], fixture.start()), "Adopt");
}

#[test]
fn thousands_of_pods_that_claim_to_run_one_vm_are_reconciled_in_linear_time() {
    let mut fixture = Fixture::new([macs("a", "02:00:00:00:01:00-02:00:00:00:ff:ff")]);
    let interfaces = Vec::from_iter((0..32).map(|nth| format!("n{nth} blue"))).join(", ");
    let admitted = fixture.admit(&wired("web", &interfaces), None).unwrap();
    let web = store(&mut fixture, admitted, "web");
    let imitator = |nth| Observed {
        kind: Kind::POD,
        holder: format!("Pod/default/p{nth}").parse().unwrap(),
        role: Role::Pod,
        relation: Some(Box::new(Relation::CountsAs {
            kind: Kind::VMI,
            name: "web".into(),
            unproven: Some("made-up".into()),
        })),
        carried: web.carried.iter().map(|held| HeldValue { adoptable: false, ..held.clone() }).collect(),
        ..web.clone()
    };
    let pods = Vec::from_iter((0..5000).map(imitator));
    let began = std::time::Instant::now();
    assert_eq!(fixture.reconcile(&Vec::from_iter(&pods), fixture.start()), "wait until 60");
    // A debug build takes under a second, and minutes if it compares each pod with each other.
    assert!(began.elapsed() < Duration::from_secs(20), "{:?}", began.elapsed());
}

#[test]
fn a_value_that_one_vm_gave_up_is_retained_for_the_namesake_that_had_it_afterwards() {
    let mut fixture = fixture();
    fixture.catalog.macs[0].gives.retain = Some((Kind::VM, HOLD));
    let admitted = fixture.admit(&vm("web"), None).unwrap();
    let first = store(&mut fixture, admitted.clone(), "web");
    assert_eq!(fixture.reconcile(&[&first], fixture.start()), "Confirm");
    fixture.index.note_ended(&Observed { carried: Default::default(), ..first }, None);
    let second = store(&mut fixture, admitted, "web");
    assert_eq!(fixture.reconcile(&[&second], fixture.start()), "Rebind");

    // The watch misses the second delete.
    let output = fixture.output(&second.key(), &[], fixture.start(), None);
    assert_eq!((output.retentions.len(), output.actions), (1, Vec::new()));
}
