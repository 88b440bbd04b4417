//! Which VMs the watches have said something about, so that a pass need not go through all the others.

use std::collections::BTreeSet;

use berth_api::Meta;
use berth_cluster::Event;
use parking_lot::Mutex;

use crate::controllers::Name;

/// `None` stands for every VM.
#[derive(Default)]
pub(crate) struct Touched(Mutex<Option<BTreeSet<Name>>>);

impl Touched {
    /// Takes in an event of a VM or of a VMI, which has its VM's name.
    pub fn observe(&self, event: Event<(&Meta, &str)>) {
        let keys = &mut *self.0.lock();
        match (event, keys.as_mut()) {
            (Event::ListEnds(_), _) => *keys = None,
            (Event::Applied((meta, _)) | Event::Deleted((meta, _)), Some(keys)) => {
                keys.insert((meta.namespace.clone(), meta.name.clone()));
            }
            _ => {}
        }
    }

    /// Those since the last call.
    pub(super) fn take(&self) -> Option<BTreeSet<Name>> {
        self.0.lock().replace(BTreeSet::new())
    }
}

#[cfg(test)]
mod tests {
    use berth_core::Version;

    use super::*;

    #[test]
    fn an_event_touches_its_vm_once_and_a_list_touches_all() {
        let (touched, meta) =
            (Touched::default(), Meta { namespace: "a".into(), name: "web".into(), ..Meta::default() });
        assert_eq!(touched.take(), None);
        for event in [Event::Applied((&meta, "")), Event::Deleted((&meta, ""))] {
            touched.observe(event);
            assert_eq!(touched.take(), Some(BTreeSet::from([("a".into(), "web".into())])));
            assert_eq!(touched.take(), Some(BTreeSet::new()));
        }
        touched.observe(Event::ListEnds(Version(1)));
        touched.observe(Event::Applied((&meta, "")));
        assert_eq!(touched.take(), None);
    }
}
