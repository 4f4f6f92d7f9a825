//! The payment saga: charge the fan, then take the held seat, and refund if the hold has expired.
//! Each stage sends one message, and names the stage that follows either answer.

use annalist::{Context, Entity};
use annalist_examples::account::{self, Account};
use serde::{Deserialize, Serialize};

use crate::show::{self, Show};

pub const PRICE: u64 = 40;

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Purchase {
    pub stage: Option<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Charging,
    Seating,
    Refunding,
    Seated,
    Declined,
    Refunded,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OutOfOrder;

impl Entity for Purchase {
    const KIND: &'static str = "purchase";
    /// The show and the fan.
    type Key = (String, String);
    type Command = Stage;
    type Event = Stage;
    type Reply = ();
    type Rejection = OutOfOrder;

    fn handle(&self, next: Stage, cx: &mut Context<Self>) -> Result<(), OutOfOrder> {
        use Stage::*;
        let (show, fan) = cx.key();
        match (self.stage, next) {
            (None, Charging) => {
                let charge = account::Command::Withdraw { amount: PRICE };
                cx.send::<Account>(fan, charge).on_success(Seating).on_rejection(Declined);
            }
            (Some(Charging), Seating) => {
                let sell = show::Command::Sell(fan.clone());
                cx.send::<Show>(show, sell).on_success(Seated).on_rejection(Refunding);
            }
            (Some(Charging), Declined) => {
                cx.send::<Show>(show, show::Command::Release(fan.clone()));
            }
            (Some(Seating), Refunding) => {
                let refund = account::Command::Deposit { amount: PRICE };
                cx.send::<Account>(fan, refund).on_success(Refunded);
            }
            (Some(Seating), Seated) | (Some(Refunding), Refunded) => {}
            _ => return Err(OutOfOrder),
        }
        cx.emit(next);
        Ok(())
    }

    fn apply(&mut self, stage: &Stage) {
        self.stage = Some(*stage);
    }
}
