-- What the sample's WAL holds: a few ordinary transactions, and two statements that lack their WHERE.
INSERT INTO customers (name, email) VALUES ('Customer 6', 'customer6@example.com');

BEGIN;
INSERT INTO orders (customer_id) VALUES (6);
INSERT INTO order_items VALUES (5, 2, 1), (5, 5, 1);
UPDATE products SET stock = stock - 1 WHERE id IN (2, 5);
COMMIT;

UPDATE orders SET status = 'shipped' WHERE id = 3;

UPDATE products SET price = 9.99; -- WHERE name = 'Mug'

UPDATE customers SET email = 'second@example.com' WHERE id = 2;

DELETE FROM orders; -- WHERE status = 'cancelled'

INSERT INTO customers (name, email) VALUES ('Customer 7', 'customer7@example.com');
