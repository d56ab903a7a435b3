//! The manager of the innermost `scope`.

use std::sync::Arc;

use crate::call::ManagerState;

tokio::task_local! {
    pub(super) static SCOPED: Arc<ManagerState>;
}

pub(super) fn scoped() -> Option<Arc<ManagerState>> {
    SCOPED.try_with(Arc::clone).ok()
}
