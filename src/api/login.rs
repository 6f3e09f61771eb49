//! Keeps one cluster's credentials current for all connections to it. One task renews them, so one plugin runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use kube::Config;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::base::text::causes;
use crate::runtime::logging::LogLimiter;

use super::credential::{Credential, OIDC_ADVICE};
use super::kubeconfig::Target;
use super::transport::Dialer;

const FILE_CHECK: Duration = Duration::from_secs(10);
/// Keeps credentials that are refused or expired at birth from running the plugin for every request.
const REST: Duration = Duration::from_secs(2);
/// Servers often take a token for a while after its stated end, so a slower plugin need not cost the lock.
const PATIENCE: Duration = Duration::from_secs(2);

/// A credential, and the way to connect that goes with it.
pub struct Access {
    pub credential: Credential,
    pub dialer: Arc<Dialer>,
}

#[derive(Clone)]
struct State {
    access: Arc<Access>,
    renewal: Renewal,
}

#[derive(Clone)]
enum Renewal {
    Idle,
    Running { since: Instant, cause: Cause },
    Resting { failure: Option<String> },
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Expired,
    Refused,
    FileChanged,
}

pub struct Login {
    state: watch::Sender<State>,
    _keeper: DropGuard,
}

impl Login {
    pub async fn start(target: &Target) -> Result<Self> {
        let config = target.load().await?;
        let files = credential_files(&config).await;
        let access = obtain(&config, None).await.map_err(|error| anyhow!(blame(target, &error)))?;
        let state = watch::Sender::new(State { access: Arc::new(access), renewal: Renewal::Idle });
        let keeper = Keeper { target: target.clone(), config, files, state: state.clone() };
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(keeper.run()));
        Ok(Self { state, _keeper: stop.drop_guard() })
    }

    /// What is at hand, expired or not.
    pub fn latest(&self) -> Arc<Access> {
        self.state.borrow().access.clone()
    }

    /// What a request should go with. It waits a little for the successor of an expired credential.
    pub async fn current(&self) -> Arc<Access> {
        let access = self.latest();
        if access.credential.has_expired()
            && let Renewal::Running { since, .. } = self.renew(&access, Cause::Expired)
        {
            let _ = timeout_at(since + PATIENCE, self.settled(&access)).await;
        }
        self.latest()
    }

    /// After a 401. Returns whether there is something newer to try, or why the renewal failed.
    pub async fn replace(&self, refused: &Arc<Access>) -> Result<bool, String> {
        self.renew(refused, Cause::Refused);
        self.settled(refused).await;
        let state = self.state.borrow();
        match &state.renewal {
            _ if !Arc::ptr_eq(&state.access, refused) => Ok(true),
            Renewal::Resting { failure: Some(failure) } => Err(failure.clone()),
            _ => Ok(false),
        }
    }

    /// Does nothing if `stale` has been replaced, or a renewal is running or has just run.
    fn renew(&self, stale: &Arc<Access>, cause: Cause) -> Renewal {
        self.state.send_if_modified(|state| {
            let is_due = Arc::ptr_eq(&state.access, stale) && matches!(state.renewal, Renewal::Idle);
            if is_due {
                state.renewal = Renewal::Running { since: Instant::now(), cause };
            }
            is_due
        });
        self.state.borrow().renewal.clone()
    }

    async fn settled(&self, stale: &Arc<Access>) {
        let is_settled = |state: &State| !Arc::ptr_eq(&state.access, stale) || state.running().is_none();
        // The channel cannot close, as `self` holds a sender.
        let _ = self.state.subscribe().wait_for(is_settled).await;
    }
}

impl State {
    fn running(&self) -> Option<Cause> {
        if let Renewal::Running { cause, .. } = self.renewal { Some(cause) } else { None }
    }
}

struct Keeper {
    target: Target,
    config: Config,
    /// The content of the token and certificate files that the credential came from.
    files: Vec<Option<Vec<u8>>>,
    state: watch::Sender<State>,
}

impl Keeper {
    async fn run(mut self) {
        let mut limiter = LogLimiter::default();
        loop {
            let cause = self.next_cause().await;
            let renewed = self.renew(cause).await.map_err(|error| blame(&self.target, &error));
            let failure = renewed.as_ref().err().cloned();
            if let Some(failure) = failure.as_ref().filter(|failure| limiter.allow(failure)) {
                tracing::warn!("cannot reload the credentials: {failure}");
            }
            self.state.send_modify(|state| {
                state.renewal = Renewal::Resting { failure };
                if let Ok(access) = renewed {
                    state.access = Arc::new(access);
                }
            });
            sleep(REST).await;
            self.state.send_modify(|state| state.renewal = Renewal::Idle);
        }
    }

    async fn next_cause(&self) -> Cause {
        loop {
            let _ = timeout(FILE_CHECK, self.state.subscribe().wait_for(|state| state.running().is_some())).await;
            if let Some(cause) = self.state.borrow().running() {
                return cause;
            }
            if credential_files(&self.config).await != self.files {
                return Cause::FileChanged;
            }
        }
    }

    async fn renew(&mut self, cause: Cause) -> Result<Access> {
        let last = self.state.borrow().access.clone();
        if cause == Cause::Expired {
            return obtain(&self.config, Some(&last)).await;
        }
        // The kubeconfig may hold a renewed certificate. If it now names another cluster, that is not ours.
        let reloaded = self.target.load().await.ok().filter(|it| it.cluster_url == self.config.cluster_url);
        let config = reloaded.unwrap_or_else(|| self.config.clone());
        let files = credential_files(&config).await;
        let access = obtain(&config, None).await?;
        let is_unchanged = access.credential.authorization == last.credential.authorization;
        ensure!(!(cause == Cause::Refused && is_unchanged && config.auth_info.auth_provider.is_some()), OIDC_ADVICE);
        self.config = config;
        self.files = files;
        Ok(access)
    }
}

/// The dialer of `last` is kept if the certificate is the same, so that a new token needs no new connection.
async fn obtain(config: &Config, last: Option<&Access>) -> Result<Access> {
    let credential = Credential::of(&config.auth_info).await?;
    if let Some(last) = last.filter(|last| last.credential.chain() == credential.chain()) {
        return Ok(Access { credential, dialer: last.dialer.clone() });
    }
    let (config, certificate) = (config.clone(), credential.certificate.clone());
    let dialer = tokio::task::spawn_blocking(move || Dialer::new(config, certificate)).await??;
    Ok(Access { credential, dialer: Arc::new(dialer) })
}

fn blame(target: &Target, error: &anyhow::Error) -> String {
    format!("{}: {}", target.describe(), causes(error.as_ref()))
}

async fn credential_files(config: &Config) -> Vec<Option<Vec<u8>>> {
    let user = &config.auth_info;
    let mut contents = Vec::new();
    for file in [&user.token_file, &user.client_certificate, &user.client_key].into_iter().flatten() {
        contents.push(tokio::fs::read(file).await.ok());
    }
    contents
}
