//! Checks timers and messages: each takes effect once, in order, never early, and in the end.

use std::collections::BTreeMap;

use super::Model;
use crate::account::{Action, Command, Number};
use crate::ensure;

/// A message under way.
struct Payment {
    from: Number,
    to: Number,
    sent: u64,
    credited: bool,
}

impl Model {
    /// Returns a timer or message that has yet to take effect, if there is one.
    pub fn check_deferred(&self) -> Result<Option<String>, String> {
        // By account and name: the call that set it, and whether it will be set again.
        let mut timers = BTreeMap::<(Number, u8), (u64, bool)>::new();
        let mut payments = BTreeMap::<u64, Payment>::new();
        // By sender and target: where the last message that was handled had been sent.
        let mut lanes = BTreeMap::<(Number, Number), u64>::new();
        for fact in &self.log {
            let (account, Command { id, action }) = (fact.account, fact.command);
            match action {
                Action::Arm { timer, again, .. } => {
                    timers.insert((account, timer), (id, again));
                }
                Action::Disarm { timer } => {
                    timers.remove(&(account, timer));
                }
                Action::Fire { timer, due, again } => {
                    let armed = timers.remove(&(account, timer));
                    ensure!(armed == Some((id, again)), "{fact:?} fired, and {armed:?} was set");
                    ensure!(fact.time >= due, "{fact:?} fired early");
                    timers.extend(again.then_some(((account, timer), (id, false))));
                }
                Action::Pay { to, .. } => {
                    let sent = fact.position;
                    payments.insert(id, Payment { from: account, to, sent, credited: false });
                }
                Action::Credit(_) => {
                    let open = payments.get_mut(&id).filter(|it| it.to == account && !it.credited);
                    let payment = open.ok_or_else(|| format!("{fact:?} was not due"))?;
                    payment.credited = true;
                    let last = lanes.insert((payment.from, account), payment.sent);
                    ensure!(last < Some(payment.sent), "{fact:?} was overtaken");
                }
                Action::Settle | Action::Refund(_) => {
                    let credited = action == Action::Settle;
                    let due = |it: Payment| it.from == account && it.credited == credited;
                    ensure!(
                        payments.remove(&id).is_some_and(due),
                        "{fact:?} is the wrong follow-up"
                    );
                }
                _ => {}
            }
        }
        let lives = |account| self.life(account).erased.is_none();
        let timer = timers.iter().find(|((account, _), _)| lives(*account));
        let payment = payments.iter().find(|(_, payment)| lives(payment.from));
        let timer = timer.map(|(_, (id, _))| format!("the timer of order {id} has not fired"));
        Ok(timer.or(payment.map(|(id, _)| format!("the payment of order {id} is not settled"))))
    }
}
