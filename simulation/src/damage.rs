//! An administrator who changes Blocks by hand.

use std::sync::Arc;

use berth_core::{Block, Nonce, Seal};
use tokio::time::sleep;

use crate::Fault;
use crate::pools::Damage;
use crate::server::Server;

const BY: &str = "an administrator";

pub async fn inflict(server: Arc<Server>, damage: Damage) {
    let ids: Vec<_> = server.state.lock().blocks.keys().cloned().collect();
    let Some(id) = (!ids.is_empty()).then(|| server.any(&ids).clone()) else { return };
    if damage == Damage::Delete {
        server.state.lock().write_block(BY, id.clone(), Block { foreign: true, ..Block::default() });
        sleep(server.pause(3000) + std::time::Duration::from_millis(10)).await;
        return server.state.lock().delete_block(BY, id);
    }
    let (nonce, state) = (Nonce(server.draw(0..u64::MAX)), &mut *server.state.lock());
    let mut block = state.blocks[&id].block.clone();
    block.entries.pop();
    // As the Block reads once its seal is broken.
    if server.fault != Some(Fault::EditTrusted) {
        (block.seal, block.closed) = (Seal::Broken, Some(nonce));
    }
    state.write_block(BY, id, block);
}
