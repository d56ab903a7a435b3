//! One runtime's link and login, each renewed when it fails.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::BackendError;
use tokio::time::timeout;

use super::failure::{Failure, malformed};
use super::flight::{Flight, Latest};
use super::link::{Link, Patience};
use super::settings::Settings;
use crate::rpc::{Token, Unary};

/// For a request that no caller has set a limit on.
pub(crate) const USUAL_PATIENCE: Duration = Duration::from_millis(2500);

/// How long a member that is down may delay the start.
const ROLL_CALL: Duration = Duration::from_millis(500);

pub(crate) struct Session {
    settings: Arc<Settings>,
    link: Latest<Arc<Link>>,
    lost_a_link: AtomicBool,
    /// Each has an identity, since a cluster without logins gives no token to tell them apart by.
    login: Latest<Arc<Option<Token>>>,
}

impl Session {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            link: Latest::default(),
            lost_a_link: false.into(),
            login: Latest::default(),
        }
    }

    pub(crate) fn link(&self) -> Flight<Arc<Link>> {
        let is_good = |link: &Arc<Link>| {
            let retired = link.retired.is_cancelled();
            if retired {
                self.lost_a_link.store(true, Relaxed);
            }
            !retired
        };
        self.link.get(is_good, || Link::race(Arc::clone(&self.settings)))
    }

    /// Whether a link has been replaced since this was last asked.
    pub(crate) fn has_reconnected(&self) -> bool {
        self.lost_a_link.swap(false, Relaxed)
    }

    pub(crate) async fn call<R: Unary>(
        &self,
        request: R,
        patience: impl Into<Patience>,
    ) -> Result<R::Response, BackendError> {
        self.call_on(&self.link().await?, request, patience.into()).await
    }

    pub(crate) async fn call_on<R: Unary>(
        &self,
        link: &Arc<Link>,
        request: R,
        patience: Patience,
    ) -> Result<R::Response, BackendError> {
        if !self.settings.has_login() {
            return link.call(request, None, patience).await.map_err(Failure::into_error);
        }
        let login = self.login(link, None).await?;
        let answer = match link.call(request.clone(), (*login).clone(), patience).await {
            Err(Failure::NeedsLogin(_)) => {
                let login = self.login(link, Some(&login)).await?;
                link.call(request, (*login).clone(), patience).await
            }
            answer => answer,
        };
        answer.map_err(Failure::into_error)
    }

    pub(crate) async fn token(&self, link: &Arc<Link>) -> Result<Option<Token>, BackendError> {
        match self.settings.has_login() {
            true => Ok((*self.login(link, None).await?).clone()),
            false => Ok(None),
        }
    }

    /// Fails if two of the members that answer belong to different clusters. Each would grant.
    pub(crate) async fn check_members(&self) -> Result<(), BackendError> {
        let Settings { members, probe, members_agree, .. } = &*self.settings;
        if members.len() == 1 || members_agree.load(Relaxed) {
            return Ok(());
        }
        let ours = self.call(probe.clone(), USUAL_PATIENCE).await?.header.cluster_id;
        let known = self.link().await?;
        let token = self.token(&known).await?;
        let others = members.iter().filter(|it| **it != known.member).map(async |member| {
            let ask = async {
                let link = Link::open(&self.settings, member).await.ok()?;
                link.call(probe.clone(), token.clone(), ROLL_CALL.into()).await.ok()
            };
            let theirs = timeout(ROLL_CALL, ask).await.ok()??.header.cluster_id;
            (theirs != ours).then_some(member)
        });
        let Some(stranger) = join_all(others).await.into_iter().flatten().next() else {
            members_agree.store(true, Relaxed);
            return Ok(());
        };
        let known = &known.member;
        Err(BackendError::refused(format!("{known} and {stranger} are in different etcd clusters")))
    }

    fn login(
        &self,
        link: &Arc<Link>,
        refused: Option<&Arc<Option<Token>>>,
    ) -> Flight<Arc<Option<Token>>> {
        let is_good = |login: &_| refused.is_none_or(|refused| !Arc::ptr_eq(login, refused));
        self.login.get(is_good, || log_in(Arc::clone(&self.settings), Arc::clone(link)))
    }
}

async fn log_in(
    settings: Arc<Settings>,
    link: Arc<Link>,
) -> Result<Arc<Option<Token>>, BackendError> {
    match link.call(settings.login().await?, None, USUAL_PATIENCE.into()).await {
        Ok(answer) => {
            let mut token: Token =
                answer.token.parse().map_err(|_| malformed().without_effect())?;
            token.set_sensitive(true);
            Ok(Arc::new(Some(token)))
        }
        Err(Failure::NoLogins) => Ok(Arc::new(None)),
        Err(failure) => Err(failure.into_error().without_effect()),
    }
}
