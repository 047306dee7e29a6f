// What layers are measured on unless the user gives a text: prose, talk, code and sums, written for the purpose.
#pragma once

#include <string_view>

namespace ntx::detail {

inline constexpr std::string_view builtin_calibration_text = R"text(
A river carries more than water. In spring, when the snow melts in the hills, the current is fast enough to roll stones
along its bed, and the water turns brown with soil. Lower down the land is flat and the river slows, so it drops what it
has carried: first the gravel, then the sand, and last of all the fine mud. Over thousands of years this builds a wide,
fertile plain. People have always farmed such plains, and have always had to live with the floods that made them. A wall
along the bank protects one town, but it also keeps the water from spreading, and so the flood is higher in the next
town downstream. For this reason many countries now leave meadows open for the river to fill.

Question: My bread comes out heavy and flat. What am I doing wrong?
Answer: The most common cause is that the dough has not risen for long enough. Yeast works slowly in a cold kitchen, so
go by the size of the dough rather than by the clock, and wait until it has doubled. Check that your yeast is alive by
stirring a little into warm water with a pinch of sugar; it should foam within ten minutes. If it does, try the
following. First, weigh the flour instead of using cups. Second, knead until the dough is smooth and springs back when
you press it. Third, make sure that the oven is fully hot before the loaf goes in.

def merge(left, right):
    """Merges two sorted lists into one."""
    result = []
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            result.append(left[i])
            i += 1
        else:
            result.append(right[j])
            j += 1
    return result + left[i:] + right[j:]

def merge_sort(items):
    if len(items) <= 1:
        return items
    middle = len(items) // 2
    return merge(merge_sort(items[:middle]), merge_sort(items[middle:]))

The list is cut in half until each part has one item, and the parts are then merged in pairs. Each level takes time in
proportion to the length of the list, and there are about log n levels, so the whole sort takes O(n log n) time.

A shop sells notebooks for 3 dollars each and pens for 2 dollars each. A teacher buys 14 notebooks and 25 pens, and pays
with a 100 dollar bill. How much change does she get? The notebooks cost 14 * 3 = 42 dollars. The pens cost 25 * 2 = 50
dollars. Together that is 42 + 50 = 92 dollars, so the change is 100 - 92 = 8 dollars.

The last ferry had already gone when she reached the harbour. She put her suitcase down on the wet stones and watched
its lights grow smaller until the fog closed over them. Behind her, someone was pulling down the shutters of the cafe.
"You'll not get across tonight," the old man said, without turning round. "There's a room upstairs, if you don't mind
the smell of fish." She had meant to refuse. She had promised her brother that she would be home before the funeral,
and she had broken too many promises to him already. But her feet were cold, and she had eaten nothing since the
morning. "What time is the first boat?" she asked. "Six, if the weather holds," he said. "It won't."

Cells get their energy by breaking down sugar. The first steps take place in the cytoplasm and need no oxygen, but they
release only a small part of the energy that the sugar holds. The rest is set free in the mitochondria, where the
fragments are turned into carbon dioxide and water. The energy is stored in a molecule called ATP, which the cell spends
on everything from moving muscles to building proteins. Plants run the same process, and also its reverse: with the
energy of sunlight, their leaves turn carbon dioxide and water back into sugar, and give off oxygen.

Dear customer,

Thank you for your message of 12 March. We are sorry to hear that your order arrived damaged. We have sent a
replacement, which should reach you within five working days, and you do not need to return the broken item. If you
would prefer a refund, please reply to this email with your order number, and we will pay the full amount back to the
card that you used. Please let us know if there is anything else that we can do to help.

Kind regards,
The support team

SELECT c.country, COUNT(*) AS orders, SUM(o.total) AS revenue
FROM orders AS o
JOIN customers AS c ON c.id = o.customer_id
WHERE o.created_at >= '2020-01-01'
GROUP BY c.country
HAVING COUNT(*) > 10
ORDER BY revenue DESC;

This query joins each order to its customer, groups the orders by country, and keeps only the countries with more than
ten of them. An index on the date column will make it faster on a large table.

Before the printing press, every book in Europe was copied by hand, and a single volume could take a year to finish.
Printing with movable type began in Germany in the middle of the fifteenth century, and within fifty years there were
presses in more than two hundred cities. Books became cheaper, and more people learned to read. Scholars who had never
met could now discuss the same page of the same edition. Rulers and churches soon found that the press could spread
their critics' ideas as quickly as their own, and many of them tried, with little success, to control it.

To solve the equation x^2 - 5x + 6 = 0, look for two numbers whose product is 6 and whose sum is 5. These are 2 and 3,
so the equation can be written as (x - 2)(x - 3) = 0. A product is zero only if one of its factors is zero, and
therefore x = 2 or x = 3. To check, put 3 into the equation: 9 - 15 + 6 = 0, as required.

When the central bank raises interest rates, borrowing becomes more expensive. Families put off buying houses and cars,
and companies delay new factories. As demand falls, prices rise more slowly, which is the purpose of the change. The
difficulty is that the effect takes a year or more to appear. If the bank waits until inflation is low again, it has
probably gone too far, and unemployment will rise; if it stops too early, it may have to start all over again.

Le village se trouve au bord d'un petit lac, à une heure de la ville. En été, les enfants se baignent tous les jours, et
le soir les familles mangent dehors. En hiver, il n'y a presque personne, et la seule boulangerie ferme à midi.
La biblioteca abre todos los días a las nueve de la mañana. Para llevarse un libro a casa, hay que tener una tarjeta.
Der Zug nach Berlin hat heute zwanzig Minuten Verspätung, weil es in der Nacht stark geschneit hat.

async function loadUsers(url) {
  const response = await fetch(url);
  if (!response.ok) {
    throw new Error(`Request failed with status ${response.status}`);
  }
  const users = await response.json();
  return users.filter((user) => user.active).map((user) => ({ id: user.id, name: user.name }));
}

User: I have three days in a city that I have never visited. How should I plan them?
Assistant: Choose one main sight for each day, and leave the rest of the time free. On the first day, take a long walk
through the old centre to get a feeling for the place. On the second, visit a museum in the morning, when it is quiet,
and a market in the afternoon. Keep the third day for whatever you discovered along the way.
User: What if it rains?
Assistant: Then swap the days around, so that the museum falls on the wet one. It also helps to stay near a station.

A star shines because its centre is hot and dense enough for hydrogen to fuse into helium. The pressure of the hot gas
pushes outward, gravity pulls inward, and for most of the star's life the two are in balance. Heavy stars burn their
fuel far faster than light ones, and so they die young, in explosions that can outshine a whole galaxy. The Sun is a
modest star, about halfway through a life of ten billion years. When its hydrogen runs out it will swell into a red
giant, lose its outer layers, and leave behind a white dwarf about the size of the Earth.

The tenant shall pay the rent on the first day of each month, and shall keep the property clean and in good condition.
Either party may end this agreement by giving the other at least two months' notice in writing. The landlord shall
return the deposit within thirty days after the end of the tenancy, less the reasonable cost of repairing any damage
that was not caused by normal wear. Nothing in this agreement limits any right that the tenant has under the law.

#include <stdio.h>

int main(void) {
    int counts[256] = {0};
    int c;
    while ((c = getchar()) != EOF) {
        counts[c]++;
    }
    for (int i = 0; i < 256; i++) {
        if (counts[i] > 0) printf("%d: %d\n", i, counts[i]);
    }
    return 0;
}

The home side had most of the ball in the first half but could not score, and they fell behind just before the break,
when a long shot hit a defender and rolled into the net. Their coach made two changes after an hour, and both paid off:
one substitute won a penalty, and the other headed the winning goal in the last minute. The victory lifts the team to
third place in the league, four points behind the leaders, with six games left to play.

A train leaves at 9:00 and travels at 80 kilometres an hour. A second train leaves the same station at 10:00 and follows
it at 120 kilometres an hour. When does it catch up? At 10:00 the first train is 80 kilometres ahead. The gap closes at
120 - 80 = 40 kilometres an hour, so it takes 80 / 40 = 2 hours. The second train catches up at 12:00.

Sleep is not simply a rest for the brain. During the night it passes several times through light sleep, deep sleep and
dreaming, and each stage seems to have work of its own. People who sleep after learning something remember it better
than those who stay awake. Most adults need between seven and nine hours. Those who have trouble falling asleep are
usually advised to get up at the same time every day, to avoid coffee in the afternoon, and to keep the bedroom dark
and cool. If the problem lasts for more than a few weeks, it is worth talking to a doctor.

## Installation

1. Download the latest release and unpack it.
2. Copy `config.example.json` to `config.json`, and set the port and the name of the database.
3. Run `make install`, and then start the server.

{"port": 8080, "database": {"name": "shop", "timeout": 30}, "debug": false}

Is it ever right to tell a lie? Some philosophers have said no: if everyone lied whenever it suited them, nobody could
believe anything, and so the liar depends on an honesty that he does not share. Others reply that what matters is the
result, and that a lie which saves a life is plainly better than a truth which costs one. Most people live somewhere
between the two. They treat honesty as a rule, and feel that every exception needs a reason that they could defend.
)text";

}  // namespace ntx::detail
